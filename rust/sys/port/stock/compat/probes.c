// SPDX-License-Identifier: GPL-2.0

/*
 * Kbuild.stock compiles this once for each PROBE_x, and defines FRAMEWALK_HAS_x
 * if that succeeds. A macro needs no probe, and an export is looked up.
 *
 * The versions say when mainline gained each feature, and so when its probe can
 * go. They decide nothing: distributions carry features back.
 */

#define PROBE(expression)	unsigned long framewalk_probe = sizeof(expression)
#define MEMBER(type, member)	(((struct type *)0)->member)

/* The oldest interfaces that will do: those of Linux 5.10. */
#ifdef PROBE_BASE
#include <linux/task_work.h>
#include <linux/uaccess.h>
PROBE(TWA_RESUME + copy_from_kernel_nofault(NULL, NULL, 0));
#endif

/* After 6.12, whether a task is dumpable has moved out of its mm. */
#ifdef PROBE_EXEC_STATE
#include <linux/sched.h>
PROBE(MEMBER(task_struct, exec_state));
#endif

/* Before 5.16, an entry of x86's exception table names a function. */
#ifdef PROBE_EXTABLE_HANDLER
#include <asm/extable.h>
PROBE(MEMBER(exception_table_entry, handler));
#endif

/* 6.8 */
#ifdef PROBE_FILE_USER_INODE
#include <linux/fs.h>
PROBE(&file_user_inode);
#endif

/* 6.7 */
#ifdef PROBE_FILE_USER_PATH
#include <linux/fs.h>
PROBE(&file_user_path);
#endif

/* 6.2 */
#ifdef PROBE_FTRACE_ARGUMENTS
#include <linux/ftrace.h>
PROBE(ftrace_regs_get_argument((struct ftrace_regs *)0, 0));
#endif

/* 5.11 */
#ifdef PROBE_FTRACE_REGS
#include <linux/ftrace.h>
PROBE(&ftrace_get_regs);
#endif

/* 6.6 */
#ifdef PROBE_INODE_GET_CTIME
#include <linux/fs.h>
PROBE(&inode_get_ctime);
#endif

/* 6.7 */
#ifdef PROBE_INODE_GET_MTIME
#include <linux/fs.h>
PROBE(&inode_get_mtime);
#endif

/* 6.7 */
#ifdef PROBE_SHRINKER_ALLOC
#include <linux/fs.h>
PROBE(&shrinker_alloc);
#endif

/* 6.0 */
#ifdef PROBE_SHRINKER_NAME
#include <linux/fs.h>
PROBE(register_shrinker(NULL, "name"));
#endif

/* 6.14 */
#ifdef PROBE_SPECULATION
#include <linux/mm_types.h>
#include <linux/mmap_lock.h>
PROBE(&mmap_lock_speculate_try_begin);
#endif

/* 5.19, on arm64 */
#ifdef PROBE_STREAMING_VECTORS
#include <linux/sched.h>
PROBE(&thread_get_cur_vl);
#endif

/* 6.12 */
#ifdef PROBE_UPROBE_INSTRUCTION
#include <linux/mm_types.h>
#include <linux/uprobes.h>
PROBE(MEMBER(uprobe_task, auprobe));
#endif

/* 5.16, on arm64 */
#ifdef PROBE_VECTOR_TYPES
#include <linux/sched.h>
PROBE(&thread_get_sve_vl);
#endif

/* From 6.4 to 6.14, with per-VMA locks. */
#ifdef PROBE_VMA_DETACHED
#include <linux/mm_types.h>
PROBE(MEMBER(vm_area_struct, detached));
#endif
