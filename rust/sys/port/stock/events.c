// SPDX-License-Identifier: GPL-2.0

/* Picking the events that the series would report from the calls that are hooked. */

#include <linux/mm.h>
#include <linux/sched.h>

#include "../../shim.h"

/* Whether @area is executable, and in the current mm. The mmap lock is held. */
bool framewalk_is_own_code(void *area)
{
	struct vm_area_struct *vma = area;

	return (vma->vm_flags & VM_EXEC) && vma->vm_mm == current->mm;
}
