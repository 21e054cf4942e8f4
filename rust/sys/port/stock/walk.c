// SPDX-License-Identifier: GPL-2.0

/* What a walk needs of the current task, in any context. */

#include <linux/perf_event.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>
#ifdef CONFIG_UNWIND_USER
#include <linux/unwind_deferred.h>
#endif

#include "../../shim.h"
#include "compat/snapshot.h"

#ifdef CONFIG_X86
/* Other segments can have a base, which only the kernel's walker adds. */
static bool is_flat(struct pt_regs *regs)
{
	return !(regs->flags & (X86_VM_MASK | PERF_EFLAGS_VM)) &&
	       (user_64bit_mode(regs) || (regs->cs == __USER32_CS && regs->ss == __USER_DS));
}

static bool is_compat(struct pt_regs *regs)
{
	return !user_64bit_mode(regs);
}

/* Whether a uprobe's handler runs on what starts a function: push %rbp, or endbr64. */
static bool at_function_start(struct uprobe_task *utask, struct pt_regs *regs)
{
	const struct arch_uprobe *probe = framewalk_running_uprobe(utask);

	if (!probe)
		return false;
	return probe->insn[0] == 0x55 || (user_64bit_mode(regs) && probe->insn[0] == 0xf3 &&
					  !memcmp(probe->insn + 1, "\x0f\x1e\xfa", 3));
}
#else
static bool is_flat(struct pt_regs *regs)
{
	return true;
}

static bool is_compat(struct pt_regs *regs)
{
	return compat_user_mode(regs);
}

static bool at_function_start(struct uprobe_task *utask, struct pt_regs *regs)
{
	return false;
}
#endif

/*
 * Returns false if the stack is for the kernel's own walker.
 * Otherwise this enters the context of a walk, until framewalk_end_walk().
 */
bool framewalk_begin_walk(void *user_regs, struct framewalk_top *top)
{
	struct pt_regs *regs = user_regs;
	struct uprobe_task *utask = current->utask;

	if (!current->mm || (current->flags & (PF_KTHREAD | PF_USER_WORKER)) || !user_mode(regs) ||
	    !is_flat(regs))
		return false;

	rcu_read_lock();
	preempt_disable();
	pagefault_disable();

	top->ip = instruction_pointer(regs);
	top->compat = is_compat(regs);
	top->at_function_start = utask && at_function_start(utask, regs);

	/* An instruction that a uprobe steps out of line belongs to its old address. */
	if (utask && utask->active_uprobe && top->ip - utask->xol_vaddr < UPROBE_XOL_SLOT_BYTES)
		top->ip += utask->vaddr - utask->xol_vaddr;
	return true;
}

void framewalk_end_walk(void)
{
	pagefault_enable();
	preempt_enable();
	rcu_read_unlock();
}

void *framewalk_user_regs(void)
{
	return task_pt_regs(current);
}

bool framewalk_fault_in(u64 address)
{
	u32 word;

	return !copy_from_user(&word, u64_to_user_ptr(address), sizeof(word));
}

/*
 * perf_guest_state() is not exported. PF_VCPU covers the host's work around an
 * exit too. But only an interrupt can sample a guest, and then the kernel's
 * walker has stored no frame of the kernel's.
 */
static bool may_be_of_guest(struct perf_callchain_entry_ctx *ctx)
{
	return (current->flags & PF_VCPU) && !in_task() && !ctx->nr;
}

/* With no room, the sample is left to the kernel's walker. */
struct framewalk_room framewalk_perf_room(void *context)
{
	struct perf_callchain_entry_ctx *ctx = context;
	bool is_ours = !ctx->contexts_maxed && !may_be_of_guest(ctx);

	return (struct framewalk_room){
		.entries = &ctx->entry->ip[ctx->entry->nr],
		.count	 = is_ours ? ctx->max_stack - ctx->nr : 0,
	};
}

/* The kernel's walker runs next, and finds the callchain full. */
void framewalk_perf_finish(void *context, u32 count)
{
	struct perf_callchain_entry_ctx *ctx = context;

	ctx->entry->nr += count;
	ctx->nr += count;
	ctx->max_stack = ctx->nr;
}

#ifdef CONFIG_UNWIND_USER
u64 *framewalk_deferred_entries(void *trace)
{
	return (u64 *)((struct unwind_stacktrace *)trace)->entries;
}

void framewalk_deferred_finish(void *trace, u32 count)
{
	((struct unwind_stacktrace *)trace)->nr = count;
}

/* Whether the task has done the deferred walk for this entry into the kernel. */
bool framewalk_too_late_to_defer(void)
{
	long mask = atomic_long_read(&current->unwind_info.unwind_mask);

	return (mask & (UNWIND_PENDING | UNWIND_USED)) == UNWIND_USED;
}
#else
/* The Rust object links to these on every kernel, but sets the hooks that call them on few. */
u64 *framewalk_deferred_entries(void *trace)
{
	return NULL;
}

void framewalk_deferred_finish(void *trace, u32 count)
{
}

bool framewalk_too_late_to_defer(void)
{
	return false;
}
#endif

/* It starts the area for stepping out of line, the one mapping that has these flags. */
static bool is_return_trampoline(unsigned long address)
{
	const unsigned long flags = VM_EXEC | VM_IO | VM_DONTCOPY;
	struct vma_snapshot vma;

	return PAGE_ALIGNED(address) && vma_snapshot_current(address, &vma) && !vma.inode &&
	       vma.start == address && (vma.flags & (flags | VM_READ)) == flags;
}

/*
 * Instances are matched by their place on the stack: tail calls and longjmp()
 * upset their order. Linux 6.12 frees them before it takes them off the list,
 * so no load may fault and the loop has a bound. The caller checks that the
 * result is in the task's code.
 */
unsigned long framewalk_return_address(unsigned long address, unsigned long slot)
{
	unsigned long stack, nearest = ULONG_MAX, real = address;
	struct uprobe_task *utask = current->utask;
	struct return_instance *instance;

	if (!utask || !is_return_trampoline(address))
		return address;

	instance = READ_ONCE(utask->return_instances);
	for (int i = 0; i < MAX_URETPROBE_DEPTH && (unsigned long)instance >= PAGE_OFFSET; i++) {
		__get_kernel_nofault(&stack, &instance->stack, unsigned long, freed);
		if (stack >= slot && stack < nearest) {
			__get_kernel_nofault(&real, &instance->orig_ret_vaddr, unsigned long, freed);
			nearest = stack;
		}
		__get_kernel_nofault(&instance, &instance->next, unsigned long, freed);
	}
	return real;
freed:
	return address;
}
