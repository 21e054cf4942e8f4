/* SPDX-License-Identifier: GPL-2.0 */
/* Reading a VMA that is stable, or only safe under RCU. */
#ifndef FRAMEWALK_VMA_H
#define FRAMEWALK_VMA_H

#include <linux/mm.h>
#include <asm/vdso.h>

/* Where @mm has its vDSO, or 0. */
static inline unsigned long vdso_address(struct mm_struct *mm)
{
#if defined(CONFIG_ARM) && !defined(CONFIG_VDSO)
	return 0;
#else
	return (unsigned long)READ_ONCE(mm->context.vdso);
#endif
}

/* The name of the vDSO in a VMA without a file, or NULL. @special is the VMA's private data. */
static inline const void *vdso_of(struct mm_struct *mm, unsigned long start, const void *special)
{
	if (!special || start != vdso_address(mm))
		return NULL;
#ifdef CONFIG_X86
	/* All of x86's share one struct vm_special_mapping. */
	return READ_ONCE(mm->context.vdso_image);
#else
	return special;
#endif
}

/* To read a device's register can change it. The areas of uprobes have VM_IO too, but no file. */
static inline bool is_code(unsigned long flags, bool has_file)
{
	return (flags & VM_EXEC) && !(has_file && (flags & (VM_IO | VM_PFNMAP)));
}

/* For a stable VMA. */
static inline void describe_vma(struct mm_struct *mm, const struct vm_area_struct *vma,
				struct framewalk_mapping *mapping)
{
	mapping->start = vma->vm_start;
	mapping->end = vma->vm_end;
	mapping->offset = (u64)vma->vm_pgoff << PAGE_SHIFT;
	if (vma->vm_file)
		mapping->object = file_inode(vma->vm_file);
	else
		mapping->object = vdso_of(mm, vma->vm_start, vma->vm_private_data);
}

#endif /* FRAMEWALK_VMA_H */
