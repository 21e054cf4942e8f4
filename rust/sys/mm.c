// SPDX-License-Identifier: GPL-2.0

/* The shims for address spaces, and for who owns them. */

#include <linux/cred.h>
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/pid_namespace.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/user_namespace.h>

#include "shim.h"
#include "vma.h"

static long lock_owner(struct mm_struct *mm)
{
#ifdef CONFIG_PREEMPT_RT
	return 0;
#else
	return atomic_long_read(&mm->mmap_lock.owner);
#endif
}

/*
 * A task can hold the lock for as long as a file system stalls, and no rwsem
 * has a timeout. So this joins the queue only if it sees the lock change hands.
 */
static int lock_mm(struct mm_struct *mm)
{
	unsigned long deadline = jiffies + 2 * HZ;
	long owner = lock_owner(mm);

	while (!mmap_read_trylock(mm)) {
		if (lock_owner(mm) != owner)
			return mmap_read_lock_killable(mm);
		if (fatal_signal_pending(current))
			return -EINTR;
		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		usleep_range(200, 1000);
	}
	return 0;
}

/* Describes the first VMA that ends after @address. With @code, it passes over some data. */
int framewalk_next_vma(struct mm_struct *mm, unsigned long address, bool code,
		       struct framewalk_mapping *mapping, struct framewalk_vma *result)
{
	VMA_ITERATOR(vmi, mm, address);
	struct vm_area_struct *vma;
	int error = lock_mm(mm), passed = 0;

	if (error)
		return error;

	for_each_vma(vmi, vma) {
		if (!code || (vma->vm_flags & VM_EXEC) || ++passed == 256)
			break;
	}
	if (vma) {
		describe_vma(mm, vma, mapping);
		result->file = vma->vm_file ? get_file(vma->vm_file) : NULL;
		result->executable = is_code(vma->vm_flags, vma->vm_file);
		result->shared = vma->vm_flags & VM_MAYSHARE;
	}
	mmap_read_unlock(mm);
	return vma ? 0 : -ENXIO;
}

/* A user who makes a user namespace pays for all the ids in it. */
static u32 paying_uid(const struct cred *cred)
{
	kuid_t uid = cred->uid;

	for (struct user_namespace *ns = cred->user_ns; ns->parent; ns = ns->parent) {
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	}
	return __kuid_val(uid);
}

void framewalk_put_pid(void *pid)
{
	put_pid(pid);
}

/* The mm of a thread, and the uid that pays for that thread. This checks no permission. */
struct mm_struct *framewalk_mm_of(void *pid, u32 *uid)
{
	struct mm_struct *mm = NULL;
	struct task_struct *task;

	rcu_read_lock();
	task = pid_task(pid, PIDTYPE_PID);
	if (task) {
		*uid = paying_uid(__task_cred(task));
		mm = get_task_mm(task);
	}
	rcu_read_unlock();
	return mm;
}

/* Gets the mm of the first thread from *@nr on that has one, and moves *@nr past it. */
struct mm_struct *framewalk_next_mm(int *nr, u32 *uid)
{
	struct mm_struct *mm = NULL;
	struct pid *pid;

	rcu_read_lock();
	while (!mm && (pid = find_ge_pid(*nr, &init_pid_ns))) {
		*nr = pid_nr(pid) + 1;
		mm = framewalk_mm_of(pid, uid);
	}
	rcu_read_unlock();
	return mm;
}

struct mm_struct *framewalk_own_mm(void)
{
	return get_task_mm(current);
}

int framewalk_mm_users(struct mm_struct *mm)
{
	return atomic_read(&mm->mm_users);
}

struct mm_struct *framewalk_current_mm(void)
{
	return current->mm;
}

u32 framewalk_paying_uid(void)
{
	return paying_uid(current_cred());
}
