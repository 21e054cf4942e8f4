// SPDX-License-Identifier: GPL-2.0

/*
 * An x86 NMI can interrupt the entry code while task_pt_regs() still holds all
 * or part of the entry before. perf passes those registers on regardless, and
 * they lead to a stack that looks whole and never existed.
 *
 * The interrupted stack pointer tells how far the entry code had come, with no
 * need for its symbols. Only an NMI handler is given that.
 */

#include <linux/sched/task_stack.h>

#include "sample.h"
#include "shim.h"

#ifdef CONFIG_X86
#include <asm/cpu_entry_area.h>
#include <asm/nmi.h>

/* The registers of this CPU's latest NMI if that interrupted the entry or exit code, or NULL. */
static DEFINE_PER_CPU(struct pt_regs *, interrupted_entry);
static DEFINE_PER_CPU(struct pt_regs, recovered_regs);

/* What the processor pushes for an interrupt: ss, sp, flags, cs and ip. */
#define HARDWARE_FRAME (sizeof(struct pt_regs) - offsetof(struct pt_regs, ip))

static bool is_in_saved_regs(unsigned long sp)
{
	unsigned long saved = (unsigned long)task_pt_regs(current);

	return sp > saved && sp <= saved + sizeof(struct pt_regs);
}

/* The trampoline stack is there, on which interrupts from user mode start. */
static bool is_in_entry_area(unsigned long sp)
{
	return sp - (unsigned long)get_cpu_entry_area(smp_processor_id()) <=
	       sizeof(struct cpu_entry_area);
}

static int note_interrupted_code(unsigned int type, struct pt_regs *regs)
{
	unsigned long sp = regs->sp;
	bool in_entry = !user_mode(regs) &&
			(sp < PAGE_OFFSET || is_in_saved_regs(sp) || is_in_entry_area(sp));

	this_cpu_write(interrupted_entry, (in_entry ? regs : NULL));
	return NMI_DONE;
}

/* With KPTI, SYSCALL's entry uses the stack pointer to switch between the mm's two top pages. */
static bool is_cr3(unsigned long sp)
{
	return boot_cpu_has(X86_FEATURE_PTI) &&
	       (sp & CR3_ADDR_MASK & ~PAGE_SIZE) == __pa(current->mm->pgd);
}

/* Works out the user registers from those of the entry code. Returns false if that cannot be. */
static bool recover(const struct pt_regs *live, const struct pt_regs *saved, struct pt_regs *user)
{
	const unsigned long user_flags = X86_EFLAGS_FIXED | X86_EFLAGS_IF;
	unsigned long sp = live->sp;

	/* They are being pushed or popped, and those below the stack pointer are live. */
	if (is_in_saved_regs(sp) && sp <= (unsigned long)&saved->ip) {
		*user = *saved;
		memcpy(user, live,
		       min(sp - (unsigned long)saved, offsetof(struct pt_regs, orig_ax)));
		return true;
	}

	/* The rest is about 64-bit system calls. The 32-bit ones have other conventions. */
	if (test_thread_flag(TIF_ADDR32))
		return false;

	/* No interrupt leaves less than its frame on the trampoline stack, so this is an exit. */
	if (is_in_entry_area(sp)) {
		*user = *saved;
		return this_cpu_read(cpu_tss_rw.x86_tss.sp0) - sp < HARDWARE_FRAME;
	}

	/* Just after SYSCALL or before SYSRET, all are live. rcx has the pc, and r11 the flags. */
	*user = *live;
	user->ip = live->cx;
	if (is_in_saved_regs(sp) || is_cr3(sp))
		user->sp = this_cpu_read(cpu_tss_rw.x86_tss.sp2);
	return live->cx < TASK_SIZE_MAX && (live->r11 & user_flags) == user_flags;
}

/* The true user registers, given the @saved ones, or NULL if they are not to be had. */
struct pt_regs *framewalk_regs_in_nmi(struct pt_regs *saved)
{
	struct pt_regs *live = this_cpu_read(interrupted_entry);
	struct pt_regs *user = this_cpu_ptr(&recovered_regs);

	/* A breakpoint in the kernel counts as an NMI too, but is not on that NMI's stack. */
	if (!live || (unsigned long)live - current_stack_pointer >= EXCEPTION_STKSZ)
		return saved;
	return recover(live, saved, user) ? user : NULL;
}

int framewalk_watch_nmis(void)
{
	return register_nmi_handler(NMI_LOCAL, note_interrupted_code, NMI_FLAG_FIRST, "framewalk");
}

void framewalk_unwatch_nmis(void)
{
	unregister_nmi_handler(NMI_LOCAL, "framewalk");
}
#else
int framewalk_watch_nmis(void)
{
	return 0;
}

void framewalk_unwatch_nmis(void)
{
}
#endif
