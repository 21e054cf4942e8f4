/* SPDX-License-Identifier: GPL-2.0 */
/* vma_snapshot_current(), whose rules patches/ has, for a kernel without the series. */
#ifndef FRAMEWALK_STOCK_SNAPSHOT_H
#define FRAMEWALK_STOCK_SNAPSHOT_H

#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/uaccess.h>

struct vma_snapshot {
	unsigned long start, end, pgoff, flags;
	const void *inode, *special;
};

/* Copies the VMA at @address, without a lock. Page faults are off. */
static __always_inline struct vm_area_struct *copy_vma_once(struct mm_struct *mm,
							    unsigned long address,
							    struct vma_snapshot *copy)
{
	MA_STATE(mas, &mm->mm_mt, address, address);
	struct vm_area_struct *vma = mas_walk(&mas);
	struct file *file;

	if (!vma || READ_ONCE(vma->vm_mm) != mm)
		return NULL;

	file = READ_ONCE(vma->vm_file);
	*copy = (struct vma_snapshot){
		.start	 = READ_ONCE(vma->vm_start),
		.end	 = READ_ONCE(vma->vm_end),
		.pgoff	 = READ_ONCE(vma->vm_pgoff),
		.flags	 = READ_ONCE(vma->vm_flags),
		.special = file ? NULL : READ_ONCE(vma->vm_private_data),
	};
	/* Some kernels free an overlay's backing file without a grace period. */
	if (file)
		__get_kernel_nofault(&copy->inode, &file->f_inode, unsigned long, gone);
	return copy->start <= address && address < copy->end ? vma : NULL;
gone:
	return NULL;
}

#ifdef FRAMEWALK_HAS_SPECULATION
/* A VMA may be reused at once. If the mm has been written meanwhile, a second look must agree. */
static inline bool vma_snapshot_current(unsigned long address, struct vma_snapshot *copy)
{
	struct mm_struct *mm = current->mm;
	struct vma_snapshot again;
	unsigned int seq;
	bool quiet = mmap_lock_speculate_try_begin(mm, &seq);

	if (!copy_vma_once(mm, address, copy))
		return false;
	if (quiet && !mmap_lock_speculate_retry(mm, seq))
		return true;

	/* Finish the first copy before starting on the second. */
	smp_rmb();
	return copy_vma_once(mm, address, &again) && !memcmp(copy, &again, sizeof(again));
}
#else
/* A VMA is freed after a grace period, and is marked as detached before it lets its file go. */
static inline bool vma_snapshot_current(unsigned long address, struct vma_snapshot *copy)
{
	struct vm_area_struct *vma = copy_vma_once(current->mm, address, copy);

	/* Finish the copy before looking at the mark. */
	smp_rmb();
	return vma && !READ_ONCE(vma->detached);
}
#endif

#endif /* FRAMEWALK_STOCK_SNAPSHOT_H */
