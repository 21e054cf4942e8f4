/* SPDX-License-Identifier: GPL-2.0 */
/* The part of shim.h for a kernel without the series. */
#ifndef FRAMEWALK_STOCK_SHIM_H
#define FRAMEWALK_STOCK_SHIM_H

/* compat/object.c */

/* The kernel has perf's deferred mode. */
#define FRAMEWALK_FEATURE_DEFERRED		0x1
/* ftrace can record user stacks. */
#define FRAMEWALK_FEATURE_FTRACE_STACKS		0x2
/* The kernel counts the changes to each mm's mappings. */
#define FRAMEWALK_FEATURE_COUNTS_CHANGES	0x4

__u32 framewalk_kernel_features(void);

/* hook.c */

#define FRAMEWALK_MAX_HOOKS 8

/*
 * @callback gets the first two arguments of each call of the function @name.
 * It returns NULL, or a function that is to run in that one's place. With
 * @may_use_kprobe, a kprobe calls it if ftrace cannot.
 */
struct framewalk_hook {
	const char *name;
	const void *(*callback)(void *first, void *second);
	_Bool may_use_kprobe;
};

void *framewalk_add_hooks(const struct framewalk_hook *hooks, __u32 count, _Bool redirects,
			  __u32 *culprit);
void framewalk_remove_hooks(void *group);
_Bool framewalk_pin_module(void);
void framewalk_unpin_module(void);

/* events.c */

_Bool framewalk_is_own_code(void *vma);

/* walk.c */

/* The innermost frame of the current task. */
struct framewalk_top {
	__u64 ip;
	_Bool compat;
	_Bool at_function_start;
};

/* The free part of a callchain. Small enough to be returned in two registers. */
struct framewalk_room {
	__u64 *entries;
	__u64 count;
};

_Bool framewalk_begin_walk(void *regs, struct framewalk_top *top);
void framewalk_end_walk(void);
void *framewalk_user_regs(void);
_Bool framewalk_fault_in(__u64 address);
struct framewalk_room framewalk_perf_room(void *context);
void framewalk_perf_finish(void *context, __u32 count);
__u64 *framewalk_deferred_entries(void *trace);
void framewalk_deferred_finish(void *trace, __u32 count);
_Bool framewalk_too_late_to_defer(void);

/* access.c */

int framewalk_mount_proc(void);
void framewalk_unmount_proc(void);
void *framewalk_get_thread(int pidfd);
int framewalk_try_proc_file(void *pid, const char *name);
_Bool framewalk_fs_ids_are_real(void);

/* node.c */

struct framewalk_node {
	void *(*open)(void);
	long (*ioctl)(void *device, unsigned int cmd, unsigned long arg);
	void (*release)(void *device);
};

int framewalk_add_node(const struct framewalk_node *node);
void framewalk_remove_node(void);

#endif /* FRAMEWALK_STOCK_SHIM_H */
