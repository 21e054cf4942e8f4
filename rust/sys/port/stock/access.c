// SPDX-License-Identifier: GPL-2.0

/* The kernel's ptrace check, by way of procfs. */

#include <linux/cred.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <linux/pid_namespace.h>
#include <linux/proc_fs.h>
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
