// SPDX-License-Identifier: GPL-2.0

/* The kernel's ptrace check, by way of procfs. */

#include <linux/cred.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/mount.h>
#include <linux/namei.h>
#include <linux/pid_namespace.h>
#include <linux/proc_fs.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/uaccess.h>

#include "../../shim.h"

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

/* @pid counts only if it is a known one. Under RCU. */
static struct pid *get_live_thread(struct pid *pid)
{
	struct task_struct *leader, *thread;
	int nr;

	if (get_kernel_nofault(nr, &pid->numbers[0].nr) || find_pid_ns(nr, &init_pid_ns) != pid)
		return ERR_PTR(-ESRCH);
	leader = pid_task(pid, PIDTYPE_TGID);
	if (!leader || (leader->flags & PF_KTHREAD))
		return ERR_PTR(-ESRCH);

	/* The main thread can end before the others. */
	for_each_thread(leader, thread) {
		if (READ_ONCE(thread->mm))
			return get_task_pid(thread, PIDTYPE_PID);
	}
	return ERR_PTR(-ESRCH);
}

/* Gets the pid of a thread that has the mm of the process @pidfd. pidfd_pid() is not exported. */
void *framewalk_get_thread(int pidfd)
{
	struct file *file = fget(pidfd);
	struct pid *pid;

	if (!file)
		return ERR_PTR(-EBADF);
	pid = framewalk_pid_of_file(file);
	rcu_read_lock();
	pid = pid ? get_live_thread(pid) : ERR_PTR(-EBADF);
	rcu_read_unlock();
	fput(file);
	return pid;
}

/*
 * Opens /proc/@pid/@name, and closes it again. procfs makes its ptrace check on
 * the current task. The file itself has the kernel's credentials, since no
 * policy knows this mount: AppArmor would refuse a confined caller the path.
 */
int framewalk_try_proc_file(void *pid, const char *name)
{
	const struct cred *kernel;
	struct file *file;
	struct path path;
	char relative[32];
	int error;

	snprintf(relative, sizeof(relative), "%d/%s", pid_nr_ns(pid, proc_pid_ns(proc->mnt_sb)),
		 name);
	error = vfs_path_lookup(proc->mnt_root, proc, relative, 0, &path);
	if (error)
		return error;

	kernel = get_task_cred(&init_task);
	file = dentry_open(&path, O_RDONLY, kernel);
	/* A policy that goes by labels may allow the caller more than the kernel. */
	if (file == ERR_PTR(-EACCES))
		file = dentry_open(&path, O_RDONLY, current_cred());
	put_cred(kernel);
	path_put(&path);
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
