// SPDX-License-Identifier: GPL-2.0

/* The shims of the sample path. */

#include <linux/framewalk.h>
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>

#include "shim.h"

#if !defined(FRAMEWALK_STOCK) && !defined(FRAMEWALK_FIRST_SERIES)
#include <linux/vma_snapshot.h>

#include "vma.h"

/* Under RCU. */
bool framewalk_find_mapping(unsigned long address, struct framewalk_mapping *mapping)
{
	struct vma_snapshot vma;

	if (!vma_snapshot_current(address, &vma) || !(vma.flags & VM_EXEC))
		return false;

	*mapping = (struct framewalk_mapping){
		.start	= vma.start,
		.end	= vma.end,
		.offset	= (u64)vma.pgoff << PAGE_SHIFT,
		.object	= vma.inode ?: vdso_of(current->mm, vma.start, vma.special),
	};
	return true;
}
#endif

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
#define INTERRUPT_SHARE	2048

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

void framewalk_get_context(struct framewalk_context *context)
{
	struct mm_struct *mm = current->mm;
	unsigned int changes = 0;

	/* While a change is under way, either state is right. Its end moves the count again. */
#if defined(FRAMEWALK_STOCK) && defined(CONFIG_PER_VMA_LOCK)
	/* Linux 6.12 has no function for this, and an int or a seqcount_t by release. */
	static_assert(offsetof(seqcount_t, sequence) == 0);
	/* Pairs with the barrier in vma_end_write_all(). */
	changes = smp_load_acquire((unsigned int *)&mm->mm_lock_seq);
#elif !defined(FRAMEWALK_STOCK)
	mmap_lock_speculate_try_begin(mm, &changes);
#endif
	*context = (struct framewalk_context){
		.mm		= mm,
		.initial_sp	= READ_ONCE(mm->start_stack),
		.code_mask	= U64_MAX,
		.user_mask	= TASK_SIZE_MAX | ~PAGE_MASK,
		.birth		= current->group_leader->start_time + current->self_exec_id,
		.changes	= changes,
		.counts_changes	= IS_ENABLED(CONFIG_PER_VMA_LOCK),
		.cpu		= smp_processor_id(),
		.tracing	= trace_framewalk_walk_enabled(),
		.has_least_stack = has_stack(LEAST_STACK, LEAST_STACK),
	};
#ifdef CONFIG_ARM64_PTR_AUTH
	if (system_supports_address_auth())
		context->code_mask = ~ptrauth_user_pac_mask();
#endif
#ifdef CONFIG_UPROBES
	context->has_return_probes = current->utask;
#endif
}

/* Under RCU. The answer holds until the count of changes moves on. */
bool framewalk_is_read_only(unsigned long address)
{
#if defined(FRAMEWALK_STOCK) || defined(FRAMEWALK_FIRST_SERIES)
	MA_STATE(mas, &current->mm->mm_mt, address, address);
	struct vm_area_struct *vma = mas_walk(&mas);

	return vma && !(READ_ONCE(vma->vm_flags) & (VM_WRITE | VM_MAYSHARE));
#else
	struct vma_snapshot vma;

	return vma_snapshot_current(address, &vma) && !(vma.flags & (VM_WRITE | VM_MAYSHARE));
#endif
}

u64 framewalk_vector_granules(void)
{
#ifdef CONFIG_ARM64_SVE
	if (system_supports_sve())
		return thread_get_cur_vl(&current->thread) / 8;
#endif
	return 0;
}

void framewalk_trace_walk(const struct framewalk_trace *trace)
{
	trace_framewalk_walk(trace);
}
