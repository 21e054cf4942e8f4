// SPDX-License-Identifier: GPL-2.0

#include <linux/compat.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/framewalk.h>
#include <linux/fs.h>
#include <linux/iversion.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/pid_namespace.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/unwind_user_backend.h>
#include <linux/uprobes.h>
#include <linux/user_namespace.h>
#include <uapi/linux/pidfd.h>

#include "shim.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

/* The module! macro has no string parameters. */
static char unwinder[16];
module_param_string(unwinder, unwinder, sizeof(unwinder), 0444);
MODULE_PARM_DESC(unwinder, "eh_frame or sframe to prefer that format, or frame_pointer for none");

const char *framewalk_unwinder_parameter(void)
{
	return unwinder;
}

/* As get_user(), these mask the address against speculation. */
struct framewalk_word framewalk_read_u32(u64 address)
{
	const u32 __user *from = u64_to_user_ptr(address);
	u32 value;

	scoped_user_read_access(from, fault)
		unsafe_get_user(value, from, fault);
	return (struct framewalk_word){ value, true };
fault:
	return (struct framewalk_word){};
}

struct framewalk_word framewalk_read_u64(u64 address)
{
	const u64 __user *from = u64_to_user_ptr(address);
	u64 value;

	scoped_user_read_access(from, fault)
		unsafe_get_user(value, from, fault);
	return (struct framewalk_word){ value, true };
fault:
	return (struct framewalk_word){};
}

void framewalk_get_context(struct framewalk_context *context)
{
	*context = (struct framewalk_context){
		.mm		= current->mm,
		.initial_sp	= READ_ONCE(current->mm->start_stack),
		.code_mask	= U64_MAX,
		.cpu		= smp_processor_id(),
		.tracing	= trace_framewalk_walk_enabled(),
	};
#ifdef CONFIG_ARM64_PTR_AUTH
	if (system_supports_address_auth())
		context->code_mask = ~ptrauth_user_pac_mask();
#endif
#ifdef CONFIG_UPROBES
	context->has_return_probes = current->utask;
#endif
}

/* What is free of the task's kernel stack. The stack of an interrupt counts as empty. */
u64 framewalk_stack_left(void)
{
	return min(current_stack_pointer - (unsigned long)task_stack_page(current), THREAD_SIZE);
}

u64 framewalk_vector_granules(void)
{
#ifdef CONFIG_ARM64_SVE
	if (system_supports_sve())
		return thread_get_cur_vl(&current->thread) / 8;
#endif
	return 0;
}

void framewalk_trace_walk(const struct framewalk_trace *trace)
{
	trace_framewalk_walk(trace);
}

struct inode *framewalk_file_inode(struct file *file)
{
	return file_inode(file);
}

void framewalk_file_stamp(struct file *file, struct framewalk_stamp *stamp)
{
	struct inode *inode = file_inode(file);

	/* Times are coarse. Once it has been queried, the version moves on the next write. */
	*stamp = (struct framewalk_stamp){
		.size		= i_size_read(inode),
		.version	= IS_I_VERSION(inode) ? inode_query_iversion(inode) : 0,
		.ctime_sec	= inode_get_ctime_sec(inode),
		.mtime_sec	= inode_get_mtime_sec(inode),
		.ctime_nsec	= inode_get_ctime_nsec(inode),
		.mtime_nsec	= inode_get_mtime_nsec(inode),
	};
}

/* The file as /proc/PID/maps shows it, which on overlayfs is not the one that is mapped. */
char *framewalk_file_path(struct file *file, char *buffer, int size, u64 *inode, u32 *device)
{
	*inode = file_user_inode(file)->i_ino;
	*device = new_encode_dev(file_user_inode(file)->i_sb->s_dev);
	return d_path(file_user_path(file), buffer, size);
}

bool framewalk_inode_is_mapped(struct inode *inode)
{
	return mapping_mapped(&inode->i_data);
}

/* Describes the first VMA that ends after @address. */
int framewalk_next_vma(struct mm_struct *mm, u64 address, struct unwind_user_mapping *mapping,
		       struct framewalk_vma *result)
{
	struct vm_area_struct *vma;

	if (mmap_read_lock_killable(mm))
		return -EINTR;

	vma = find_vma(mm, address);
	if (vma) {
		unwind_user_describe_vma(mm, vma, mapping);
		result->file = vma->vm_file ? get_file(vma->vm_file) : NULL;
		result->executable = vma->vm_flags & VM_EXEC;
		result->shared = vma->vm_flags & VM_MAYSHARE;
	}
	mmap_read_unlock(mm);
	return vma ? 0 : -ENXIO;
}

/* Gets the mm of the first thread from *@nr on that has one, and moves *@nr past it. */
struct mm_struct *framewalk_next_mm(int *nr)
{
	struct mm_struct *mm = NULL;
	struct task_struct *task;
	struct pid *pid;

	guard(rcu)();
	while (!mm && (pid = find_ge_pid(*nr, &init_pid_ns))) {
		*nr = pid_nr(pid) + 1;
		task = pid_task(pid, PIDTYPE_PID);
		if (task)
			mm = get_task_mm(task);
	}
	return mm;
}

struct mm_struct *framewalk_get_mm(int pidfd, bool modify)
{
	return unwind_user_get_mm(pidfd == FRAMEWALK_SELF ? PIDFD_SELF_THREAD : pidfd,
				  modify ? PTRACE_MODE_ATTACH_REALCREDS : PTRACE_MODE_READ_REALCREDS);
}

/* A user who makes a user namespace pays for all the ids in it. */
u32 framewalk_paying_uid(void)
{
	kuid_t uid = current_uid();

	for (struct user_namespace *ns = current_user_ns(); ns->parent; ns = ns->parent) {
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	}
	return __kuid_val(uid);
}

bool framewalk_in_compat_syscall(void)
{
	return in_compat_syscall();
}

/* Returns whether the task may go on. */
bool framewalk_pause(void)
{
	cond_resched();
	return !fatal_signal_pending(current);
}
