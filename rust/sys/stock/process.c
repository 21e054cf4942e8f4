// SPDX-License-Identifier: GPL-2.0

/* Processes and what they map, in process context. */

#include <linux/cred.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/pid_namespace.h>
#include <linux/proc_fs.h>
#include <linux/sched/mm.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/task_work.h>
#include <linux/uio.h>

#include "../shim.h"
#include "vma.h"

#ifdef CONFIG_X86
#define TIF_SMALL_ADDRESSES TIF_ADDR32
#else
#define TIF_SMALL_ADDRESSES TIF_32BIT
#endif

/* Returns whether @area is code of one of the two kinds. The mmap lock is held. */
bool framewalk_describe_code(void *area, struct framewalk_code *code)
{
	struct vm_area_struct *vma = area;

	if (!(vma->vm_flags & VM_EXEC) || vma->vm_mm != current->mm)
		return false;

	code->file = vma->vm_file;
	describe_vma(vma->vm_mm, vma, &code->mapping);
	if (code->file)
		return S_ISREG(file_inode(code->file)->i_mode);
	return vma->vm_private_data && test_thread_flag(TIF_SMALL_ADDRESSES);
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
	vma = vma_lookup(mm, (unsigned long)mm->context.vdso);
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

/* As for a page fault, there is no second check or notification, and O_DIRECT does not apply. */
long framewalk_read_file(struct file *file, void *buffer, unsigned long size, s64 offset)
{
	struct kvec vec = { .iov_base = buffer, .iov_len = min_t(size_t, size, MAX_RW_COUNT) };
	struct iov_iter iter;
	struct kiocb iocb;

	if (!(file->f_mode & FMODE_READ) || !file->f_op->read_iter ||
	    !S_ISREG(file_inode(file)->i_mode))
		return -EBADF;
	if (offset < 0 || offset > MAX_LFS_FILESIZE - vec.iov_len)
		return -EINVAL;

	init_sync_kiocb(&iocb, file);
	iocb.ki_flags &= ~IOCB_DIRECT;
	iocb.ki_pos = offset;
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, vec.iov_len);
	return file->f_op->read_iter(&iocb, &iter);
}

/* A mount of the module's own, for the pid namespace in which it was loaded. */
static struct vfsmount *proc;

int framewalk_mount_proc(void)
{
	struct file_system_type *type = get_fs_type("proc");
	struct vfsmount *mount = type ? kern_mount(type) : ERR_PTR(-ENODEV);

	if (!IS_ERR(mount))
		proc = mount;
	return PTR_ERR_OR_ZERO(mount);
}

void framewalk_unmount_proc(void)
{
	kern_unmount(proc);
}

/* pidfd_pid() is not exported. What pidfs has in its inodes counts only if it is a known pid. */
void *framewalk_get_pid(int pidfd)
{
	struct file *file __free(fput) = fget(pidfd);
	struct pid *pid;
	int nr;

	if (!file || file_inode(file)->i_sb->s_magic != PID_FS_MAGIC)
		return ERR_PTR(-EBADF);

	pid = file_inode(file)->i_private;
	guard(rcu)();
	if (get_kernel_nofault(nr, &pid->numbers[0].nr) || find_pid_ns(nr, &init_pid_ns) != pid)
		return ERR_PTR(-ESRCH);
	return get_pid(pid);
}

void framewalk_put_pid(void *pid)
{
	put_pid(pid);
}

/* The mm of a process, or for NULL the caller's. This checks no permission. */
struct mm_struct *framewalk_mm_of(void *pid)
{
	struct task_struct *task;

	guard(rcu)();
	task = pid ? pid_task(pid, PIDTYPE_TGID) : current;
	return task ? get_task_mm(task) : NULL;
}

/* Opens /proc/@pid/@name as the caller, and closes it again. */
int framewalk_try_proc_file(void *pid, const char *name)
{
	struct file *file;
	char path[32];

	snprintf(path, sizeof(path), "%d/%s", pid_nr_ns(pid, proc_pid_ns(proc->mnt_sb)), name);
	file = file_open_root_mnt(proc, path, O_RDONLY, 0);
	if (IS_ERR(file))
		return PTR_ERR(file);
	fput(file);
	return 0;
}

/* Whether a ptrace check by the file system ids is as strict as one by the real ids. */
bool framewalk_fs_ids_are_real(void)
{
	return (uid_eq(current_uid(), current_fsuid()) && gid_eq(current_gid(), current_fsgid())) ||
	       capable(CAP_SYS_PTRACE);
}
