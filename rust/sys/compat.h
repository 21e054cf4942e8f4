/* SPDX-License-Identifier: GPL-2.0 */
/* What the sample path takes from the series, and its equivalent on other kernels. */
#ifndef FRAMEWALK_COMPAT_H
#define FRAMEWALK_COMPAT_H

#include <linux/mm.h>
#include <linux/uaccess.h>

#ifndef FRAMEWALK_STOCK
#include <linux/unwind_user_backend.h>
#include <linux/vma_snapshot.h>

/*
 * Gives a count that moves when a VMA has changed, if the kernel has one. While a
 * change is under way, either state is right. Its end moves the count again.
 */
static inline bool count_changes(struct mm_struct *mm, unsigned int *changes)
{
	mmap_lock_speculate_try_begin(mm, changes);
	return IS_ENABLED(CONFIG_PER_VMA_LOCK);
}
#else
#include "port/stock/compat/snapshot.h"
#endif

#if defined(FRAMEWALK_STOCK) && !defined(FRAMEWALK_HAS_EXEC_STATE)
#include <linux/sched/coredump.h>

static inline bool is_dumpable_by_owner(void)
{
	return get_dumpable(current->mm) == SUID_DUMP_USER;
}
#else
#include <linux/sched/exec_state.h>

/* The kernel's own accessors are not exported. Under RCU. */
static inline bool is_dumpable_by_owner(void)
{
	return READ_ONCE(rcu_dereference(current->exec_state)->dumpable) == TASK_DUMPABLE_OWNER;
}
#endif

/* Whether the assembly in peek.rs can run on this processor. */
static inline bool can_peek(void)
{
#if defined(FRAMEWALK_STOCK) && defined(CONFIG_X86)
	return boot_cpu_has(X86_FEATURE_SMAP);
#else
	return true;
#endif
}

/* An NMI can come in the middle of a switch, when the page tables are already the next task's. */
static inline bool is_loaded(struct mm_struct *mm)
{
#if defined(CONFIG_ARM64)
	const u64 table = GENMASK(47, 1);

	/* Where PAN is emulated, each access loads the current task's own. */
	return !in_nmi() || system_uses_ttbr0_pan() ||
	       !((read_sysreg(ttbr0_el1) ^ phys_to_ttbr(virt_to_phys(mm->pgd))) & table);
#elif defined(FRAMEWALK_STOCK)
	/* The series asks nmi_uaccess_okay(), which is not exported. */
	return __va(read_cr3_pa()) == mm->pgd;
#else
	return true;
#endif
}

#endif /* FRAMEWALK_COMPAT_H */
