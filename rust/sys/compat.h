/* SPDX-License-Identifier: GPL-2.0 */
/* What the sample path takes from the series, and its equivalent on other kernels. */
#ifndef FRAMEWALK_COMPAT_H
#define FRAMEWALK_COMPAT_H

#include <linux/mm.h>
#include <linux/uaccess.h>

#ifndef FRAMEWALK_STOCK
#include <linux/unwind_user_backend.h>
#include <linux/vma_snapshot.h>
#else
#include "port/stock/snapshot.h"
#endif

/* While a change of the mappings is under way, either state is right. Its end moves this again. */
static inline unsigned int count_of_changes(struct mm_struct *mm)
{
#ifdef FRAMEWALK_STOCK
	/* Linux 6.12 has no function for this, and an int or a seqcount_t by release. */
	static_assert(offsetof(seqcount_t, sequence) == 0);
	/* Pairs with the barrier in vma_end_write_all(). */
	return smp_load_acquire((unsigned int *)&mm->mm_lock_seq);
#else
	unsigned int changes = 0;

	mmap_lock_speculate_try_begin(mm, &changes);
	return changes;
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
