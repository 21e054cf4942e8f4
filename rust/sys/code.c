// SPDX-License-Identifier: GPL-2.0

/* The shims for code that has just been mapped. */

#include <linux/file.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/task_work.h>

#include "shim.h"
#include "vma.h"

static bool has_32_bit_addresses(void)
{
#if defined(CONFIG_X86)
	return test_thread_flag(TIF_ADDR32);
#elif defined(CONFIG_ARM64)
	return test_thread_flag(TIF_32BIT);
#else
	return true;
#endif
}

/* Whether the code in @area is a regular file's, or may be a vDSO. The mmap lock is held. */
bool framewalk_describe_code(void *area, struct framewalk_code *code)
{
	struct vm_area_struct *vma = area;

	code->file = vma->vm_file;
	code->is_32_bit = has_32_bit_addresses();
	describe_vma(vma->vm_mm, vma, &code->mapping);
	if (!code->file)
		return vma->vm_private_data;
	return S_ISREG(file_inode(code->file)->i_mode) && is_code(vma->vm_flags, true);
}

struct pending {
	struct callback_head work;
	void (*callback)(const struct framewalk_code *code);
	struct framewalk_code code;
};

static void run_pending(struct callback_head *work)
{
	struct pending *pending = container_of(work, struct pending, work);

	if (!(current->flags & PF_EXITING))
		pending->callback(&pending->code);
	if (pending->code.file)
		fput(pending->code.file);
	kfree(pending);
	module_put(THIS_MODULE);
}

/* Does not sleep. Task work cannot be cancelled from a module, so it pins the module. */
void framewalk_before_user_mode(void (*callback)(const struct framewalk_code *code),
				const struct framewalk_code *code)
{
	struct pending *pending = kmalloc(sizeof(*pending), GFP_ATOMIC | __GFP_NOWARN);

	if (pending && try_module_get(THIS_MODULE)) {
		*pending = (struct pending){ .callback = callback, .code = *code };
		init_task_work(&pending->work, run_pending);
		if (!task_work_add(current, &pending->work, TWA_RESUME)) {
			/* It is this task that runs the work, and not yet. */
			if (code->file)
				get_file(code->file);
			return;
		}
		module_put(THIS_MODULE);
	}
	kfree(pending);
}

#ifndef FRAMEWALK_STOCK
/*
 * run_pending() returns through the module's code after it has unpinned the
 * module, and can be preempted there. This waits until every task has slept or
 * run in user mode, as the removal of a hook does on a stock kernel.
 */
void framewalk_wait_for_task_work(void)
{
	static_assert(IS_ENABLED(CONFIG_TASKS_RCU) || !IS_ENABLED(CONFIG_PREEMPTION));
	synchronize_rcu_tasks();
}
#endif

/* The images are not exported, but an mm that maps one points to the kernel's own copy. */
bool framewalk_find_vdso(struct mm_struct *mm, struct framewalk_vdso *vdso)
{
#ifdef CONFIG_X86
	const struct vdso_image *image = READ_ONCE(mm->context.vdso_image);

	if (image)
		*vdso = (struct framewalk_vdso){ image, image->data, image->size };
	return image;
#else
	const struct vm_special_mapping *special;
	struct vm_area_struct *vma;
	bool found;

	if (!mmap_read_trylock(mm))
		return false;
	vma = find_vma(mm, vdso_address(mm));
	found = vma && !vma->vm_file && vma->vm_ops && vma->vm_ops->name &&
		!strcmp(vma->vm_ops->name(vma), "[vdso]");
	if (found) {
		/* It cannot be split, and its pages are consecutive ones of the kernel's image. */
		special = vma->vm_private_data;
		*vdso = (struct framewalk_vdso){ special, page_address(special->pages[0]),
						 vma->vm_end - vma->vm_start };
	}
	mmap_read_unlock(mm);
	return found;
#endif
}
