/* SPDX-License-Identifier: GPL-2.0 */
/* Reading a VMA that is stable, or only safe under RCU. */
#ifndef FRAMEWALK_STOCK_VMA_H
#define FRAMEWALK_STOCK_VMA_H

#include <linux/mm.h>
#include <asm/vdso.h>

/* The name of the vDSO that a VMA without a file maps, or NULL. */
static inline const void *vdso_of(struct mm_struct *mm, const struct vm_area_struct *vma)
{
	const void *special = READ_ONCE(vma->vm_private_data);

	if (!special || READ_ONCE(vma->vm_start) != (unsigned long)READ_ONCE(mm->context.vdso))
		return NULL;
#ifdef CONFIG_X86
	/* All of x86's share one struct vm_special_mapping. */
	return READ_ONCE(mm->context.vdso_image);
#else
	return special;
#endif
}

static inline void describe_addresses(const struct vm_area_struct *vma,
				      struct framewalk_mapping *mapping)
{
	mapping->start = READ_ONCE(vma->vm_start);
	mapping->end = READ_ONCE(vma->vm_end);
	mapping->offset = (u64)READ_ONCE(vma->vm_pgoff) << PAGE_SHIFT;
}

/* For a stable VMA. */
static inline void describe_vma(struct mm_struct *mm, const struct vm_area_struct *vma,
				struct framewalk_mapping *mapping)
{
	describe_addresses(vma, mapping);
	mapping->object = vma->vm_file ? file_inode(vma->vm_file) : vdso_of(mm, vma);
}

#endif /* FRAMEWALK_STOCK_VMA_H */
