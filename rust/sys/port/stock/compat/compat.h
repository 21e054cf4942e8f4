/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Gives an older kernel the interfaces of a new one, as far as the shims use
 * them. Kbuild.stock includes this before each of their files.
 */
#ifndef FRAMEWALK_STOCK_COMPAT_H
#define FRAMEWALK_STOCK_COMPAT_H

#include "framewalk_features.h"

#ifndef FRAMEWALK_HAS_BASE
#error "framewalk: this kernel is not supported: it is older than Linux 5.10"
#endif

#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/pid_namespace.h>
#include <linux/sched.h>
#include <linux/task_work.h>
#include <linux/uaccess.h>
#include <linux/uio.h>
#include <linux/uprobes.h>

/* Memory */

#ifndef PAGE_ALIGN_DOWN
#define PAGE_ALIGN_DOWN(address) ALIGN_DOWN(address, PAGE_SIZE)
#endif

#ifndef can_do_masked_user_access
#define can_do_masked_user_access()		false
#define masked_user_access_begin(pointer)	(pointer)
#endif

#ifndef __get_kernel_nofault
#define __get_kernel_nofault(to, from, type, label) do {			\
	if (copy_from_kernel_nofault(to, (const void *)(from), sizeof(type)))	\
		goto label;							\
} while (0)
#endif

#ifndef VMA_ITERATOR
struct vma_iterator {
	struct mm_struct *mm;
	unsigned long address;
};

#define VMA_ITERATOR(name, mm, address) struct vma_iterator name = { mm, address }
#define for_each_vma(vmi, vma) for (vma = find_vma((vmi).mm, (vmi).address); vma; vma = vma->vm_next)
#endif

#ifndef FRAMEWALK_HAS_SHRINKER_ALLOC
#include <linux/slab.h>

#ifdef FRAMEWALK_HAS_SHRINKER_NAME
#define framewalk_register_shrinker(shrinker)	register_shrinker(shrinker, "framewalk")
#else
#define framewalk_register_shrinker(shrinker)	register_shrinker(shrinker)
#endif

static inline struct shrinker *shrinker_alloc(unsigned int flags, const char *name)
{
	struct shrinker *shrinker = kzalloc(sizeof(*shrinker), GFP_KERNEL);

	if (shrinker)
		shrinker->seeks = DEFAULT_SEEKS;
	return shrinker;
}

/* If this finds no memory, tables are still bounded by the quotas. */
static inline void shrinker_register(struct shrinker *shrinker)
{
	if (framewalk_register_shrinker(shrinker))
		pr_notice("framewalk: no memory for a shrinker\n");
}

static inline void shrinker_free(struct shrinker *shrinker)
{
	if (shrinker)
		unregister_shrinker(shrinker);
	kfree(shrinker);
}
#endif

/* Files */

#ifndef ITER_DEST
#define ITER_DEST READ
#endif

#ifndef FRAMEWALK_HAS_INODE_GET_CTIME
#define inode_get_ctime(inode) ((inode)->i_ctime)
#endif

#ifndef FRAMEWALK_HAS_INODE_GET_MTIME
#define inode_get_mtime(inode) ((inode)->i_mtime)
#endif

#ifndef FRAMEWALK_HAS_FILE_USER_INODE
#define file_user_inode(file) file_inode(file)
#endif

#ifndef FRAMEWALK_HAS_FILE_USER_PATH
#define file_user_path(file) (&(file)->f_path)
#endif

#ifndef FRAMEWALK_HAS_rw_verify_area
/* A read of no bytes asks the same security modules and watchers, and reports no access. */
static inline int framewalk_verify_read(int direction, struct file *file, const loff_t *start,
					size_t count)
{
	loff_t offset = *start;
	char none;

	return kernel_read(file, &none, 0, &offset);
}

#define rw_verify_area framewalk_verify_read
#endif

/* It has long been exported, but was declared in a private header. */
int vfs_path_lookup(struct dentry *root, struct vfsmount *mount, const char *name,
		    unsigned int flags, struct path *path);

/* What claims to be the struct pid of a pidfd, or NULL for another kind of file. */
static inline void *framewalk_pid_of_file(struct file *file)
{
	struct inode *inode = file_inode(file);

#ifdef PID_FS_MAGIC
	if (inode->i_sb->s_magic == PID_FS_MAGIC)
		return inode->i_private;
#endif
	if (inode->i_sb->s_magic == ANON_INODE_FS_MAGIC &&
	    !strcmp(file->f_path.dentry->d_name.name, "[pidfd]"))
		return file->private_data;
	return NULL;
}

/* Tasks */

#ifndef PF_USER_WORKER
#define PF_USER_WORKER PF_IO_WORKER
#endif

#ifndef TASK_FREEZABLE
#include <linux/freezer.h>
#include <linux/wait.h>

#define TASK_FREEZABLE 0
/* Every sleep of the shims is a freezable one. */
#define schedule_timeout(timeout) freezable_schedule_timeout(timeout)
#endif

#ifndef FRAMEWALK_HAS_find_ge_pid
#define find_ge_pid(nr, ns) ((struct pid *)idr_get_next(&(ns)->idr, &(int){ nr }))
#endif

#ifndef FRAMEWALK_HAS_task_work_add
/*
 * Mainline does not export task_work_add(). The list is a lock-free stack that
 * only its task closes, as it exits, so that task can safely push onto it.
 */
static inline int framewalk_add_own_work(struct task_struct *task, struct callback_head *work,
					 int notify)
{
	if (task != current || (current->flags & (PF_EXITING | PF_KTHREAD)))
		return -ESRCH;
	do {
		work->next = READ_ONCE(current->task_works);
	} while (cmpxchg(&current->task_works, work->next, work) != work->next);
	set_thread_flag(TIF_NOTIFY_RESUME);
	return 0;
}

#define task_work_add framewalk_add_own_work
#endif

/* The instruction on which a uprobe's handler runs, or NULL. */
static inline const struct arch_uprobe *framewalk_running_uprobe(struct uprobe_task *utask)
{
#ifdef FRAMEWALK_HAS_UPROBE_INSTRUCTION
	return utask->auprobe;
#else
	return NULL;
#endif
}

#if defined(CONFIG_ARM64) && !defined(FRAMEWALK_HAS_STREAMING_VECTORS)
#ifdef FRAMEWALK_HAS_VECTOR_TYPES
#define thread_get_cur_vl(thread) thread_get_sve_vl(thread)
#else
#define thread_get_cur_vl(thread) ((thread)->sve_vl)
#endif
#endif

#endif /* FRAMEWALK_STOCK_COMPAT_H */
