// SPDX-License-Identifier: GPL-2.0

/* The shims of the sample path. */

#include <linux/framewalk.h>
#include <linux/mm.h>
#include <linux/sched/clock.h>
#include <linux/sched/task_stack.h>
#include <linux/timekeeping.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>

#include "compat.h"
#include "sample.h"
#include "shim.h"
#include "vma.h"

static void copy_text(char *to, const u8 *from, u32 length)
{
	memcpy(to, from, length);
	to[length] = 0;
}

#define CREATE_TRACE_POINTS
#include "trace.h"

/* As get_user(), this masks the address against speculation. */
#define READ_WORD(type, address) ({						\
	const type __user *from = (const type __user *)(address);		\
	struct framewalk_word word = {};					\
	type value;								\
										\
	if (can_do_masked_user_access())					\
		from = masked_user_access_begin(from);				\
	if (can_do_masked_user_access() || user_read_access_begin(from, sizeof(type))) { \
		unsafe_get_user(value, from, fault);				\
		word = (struct framewalk_word){ value, true };			\
fault:										\
		user_read_access_end();						\
	}									\
	word;									\
})

struct framewalk_word framewalk_read_u32(unsigned long address)
{
	return READ_WORD(u32, address);
}

struct framewalk_word framewalk_read_u64(unsigned long address)
{
	return READ_WORD(u64, address);
}

/* What the common frames take below the walk's own, with a page fault on top. */
#define LEAST_STACK	1536
/* The share of a demand for stack that is for an interrupt, which cannot come on top of an NMI. */
#define INTERRUPT_SHARE	2048UL

#ifdef CONFIG_ARM
#define IRQ_STACK_SIZE	THREAD_SIZE
#endif

/* Modules are not told where interrupt stacks are. Page faults are off. */
static noinline bool interrupt_has_stack(unsigned long sp, unsigned long bytes)
{
#ifdef CONFIG_X86
	char byte;

	/* Each ends in a guard page, unless the kernel is built without CONFIG_VMAP_STACK. */
	if (bytes >= IRQ_STACK_SIZE)
		return false;
	for (unsigned long at = PAGE_ALIGN_DOWN(sp); at > sp - bytes; at -= PAGE_SIZE)
		__get_kernel_nofault(&byte, at - 1, char, guard);
	return true;
guard:
	return false;
#else
	/* They are aligned to their size. */
	return (sp & (IRQ_STACK_SIZE - 1)) >= bytes;
#endif
}

static __always_inline bool has_stack(unsigned long bytes, unsigned long in_an_nmi)
{
	unsigned long sp = current_stack_pointer;
	unsigned long left = sp - (unsigned long)task_stack_page(current);

	if (left < THREAD_SIZE)
		return left >= bytes;
	return interrupt_has_stack(sp, in_nmi() ? in_an_nmi : bytes);
}

bool framewalk_has_stack(unsigned long bytes)
{
	return has_stack(bytes, bytes - min(bytes, INTERRUPT_SHARE));
}

/* @regs are the user registers as the kernel has them. */
void framewalk_get_context(struct framewalk_context *context, void *regs)
{
	struct mm_struct *mm = current->mm;

	*context = (struct framewalk_context){
		.mm		= mm,
		.regs		= unlikely(in_nmi()) ? framewalk_regs_in_nmi(regs) : regs,
		.initial_sp	= READ_ONCE(mm->start_stack),
		.code_mask	= U64_MAX,
		.peek_mask	= can_peek() ? TASK_SIZE_MAX | ~PAGE_MASK : 0,
		.birth		= current->group_leader->start_time + current->self_exec_id,
		.cpu		= this_cpu_read(framewalk_this_cpu),
		.is_loaded	= is_loaded(mm),
		.is_in_exec	= current->in_execve && !READ_ONCE(mm->end_code),
		.tracing	= trace_framewalk_walk_enabled(),
		.has_least_stack = has_stack(LEAST_STACK, LEAST_STACK),
	};
	context->counts_changes = count_changes(mm, &context->changes);
#ifdef CONFIG_ARM64_PTR_AUTH
	if (system_supports_address_auth())
		context->code_mask = ~ptrauth_user_pac_mask();
#endif
#ifdef CONFIG_UPROBES
	context->has_return_probes = current->utask;
#endif
}

static bool may_be_code(struct mm_struct *mm, const struct vma_snapshot *vma)
{
	const unsigned long needed = VM_WRITE | VM_MAYEXEC;
	const unsigned long excluded = VM_EXEC | VM_GROWSDOWN | VM_IO | VM_PFNMAP;
	bool is_heap = vma->start < READ_ONCE(mm->brk) && vma->end > READ_ONCE(mm->start_brk);

	/* Shared anonymous memory has an inode. A private mapping of a file is a program's data. */
	return (vma->flags & (needed | excluded)) == needed && !is_heap &&
	       (!vma->inode || (vma->flags & VM_SHARED));
}

/*
 * Returns the FRAMEWALK_VMA_* of the VMA at @address, which hold until the
 * count of changes moves on, or 0 if there is none. Under RCU.
 */
u32 framewalk_vma_at(unsigned long address, struct framewalk_mapping *mapping)
{
	struct mm_struct *mm = current->mm;
	struct vma_snapshot vma;

	if (!vma_snapshot_current(address, &vma))
		return 0;

	*mapping = (struct framewalk_mapping){
		.start	= vma.start,
		.end	= vma.end,
		.offset	= (u64)vma.pgoff << PAGE_SHIFT,
		.object	= vma.inode ?: vdso_of(mm, vma.start, vma.special),
	};
	return (is_code(vma.flags, vma.inode) ? FRAMEWALK_VMA_CODE : 0) |
	       (vma.flags & (VM_WRITE | VM_MAYSHARE) ? 0 : FRAMEWALK_VMA_READ_ONLY) |
	       (may_be_code(mm, &vma) ? FRAMEWALK_VMA_MAY_BE_CODE : 0);
}

#ifndef FRAMEWALK_STOCK
unsigned long framewalk_return_address(unsigned long address, unsigned long slot)
{
	return unwind_user_return_address(address, slot);
}
#endif

/* The clocks that perf has for CLOCK_MONOTONIC, and by default. Any context. */
u64 framewalk_nanoseconds(bool monotonic)
{
	return monotonic ? ktime_get_mono_fast_ns() : local_clock();
}

u64 framewalk_vector_granules(void)
{
#ifdef CONFIG_ARM64_SVE
	if (system_supports_sve())
		return thread_get_cur_vl(&current->thread) / 8;
#endif
	return 0;
}

u64 framewalk_thread_pointer(void)
{
#if defined(CONFIG_X86_64)
	/* One that the program has set by wrfsbase gets here only at its next switch. */
	return current->thread.fsbase;
#elif defined(CONFIG_ARM64)
	return read_sysreg(tpidr_el0);
#else
	return 0;
#endif
}

void framewalk_trace_walk(const struct framewalk_trace *trace)
{
	trace_framewalk_walk(trace);
}
