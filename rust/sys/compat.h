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

#endif /* FRAMEWALK_COMPAT_H */
