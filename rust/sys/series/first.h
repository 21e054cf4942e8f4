/* SPDX-License-Identifier: GPL-2.0 */
/* The part of mm.c for a kernel with the first release of the series. */
#ifndef FRAMEWALK_SERIES_FIRST_H
#define FRAMEWALK_SERIES_FIRST_H

#include <linux/unwind_user_backend.h>

#define SAME_PLACE(field) \
	(offsetof(struct framewalk_mapping, field) == offsetof(struct unwind_user_mapping, field))

static_assert(sizeof(struct framewalk_mapping) == sizeof(struct unwind_user_mapping) &&
	      SAME_PLACE(start) && SAME_PLACE(end) && SAME_PLACE(offset) && SAME_PLACE(object));

static inline void describe_vma(struct mm_struct *mm, const struct vm_area_struct *vma,
				struct framewalk_mapping *mapping)
{
	unwind_user_describe_vma(mm, vma, (struct unwind_user_mapping *)mapping);
}

struct mm_struct *framewalk_get_mm(int pidfd, bool modify)
{
	int mode = modify ? PTRACE_MODE_ATTACH_REALCREDS : PTRACE_MODE_READ_REALCREDS;

	return unwind_user_get_mm(pidfd, mode);
}

#endif /* FRAMEWALK_SERIES_FIRST_H */
