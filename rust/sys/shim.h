/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The kernel's macros and inline functions that rust/sys needs, as functions.
 * bindgen reads this without the kernel's configuration.
 */
#ifndef FRAMEWALK_SHIM_H
#define FRAMEWALK_SHIM_H

#include <linux/types.h>

struct callback_head;
struct file;
struct inode;
struct mm_struct;
struct shrink_control;
struct shrinker;

/* What a VMA maps. @object is its inode, a vDSO or NULL, and is only a name. */
struct framewalk_mapping {
	unsigned long start;
	unsigned long end;
	__u64 offset;
	const void *object;
};

/* What framewalk_vma_at() says of a VMA. It is executable, and not a device's memory. */
#define FRAMEWALK_VMA_CODE		0x1
/* It takes a change of the mappings to write to it. */
#define FRAMEWALK_VMA_READ_ONLY		0x2
/* It is not executable, but could be a JIT's code that is writable for a moment. */
#define FRAMEWALK_VMA_MAY_BE_CODE	0x4

/* How many pointers to more memory start that of each CPU. */
#define FRAMEWALK_CPU_PARTS		2

/* Small enough to be returned in two 64-bit registers. */
struct framewalk_word {
	__u64 value;
	__u64 valid;
};

/* What a walk needs to know of the current task and CPU. */
struct framewalk_context {
	struct mm_struct *mm;
	/* The user registers, or NULL if an NMI has come before they were saved. */
	void *regs;
	/* This CPU's memory for walks, or NULL. */
	void *cpu;
	__u64 initial_sp;
	__u64 code_mask;
	/* An address under it is a user's. It is 0 if the assembly in peek.rs cannot run. */
	__u64 peek_mask;
	/* With @mm, it tells this address space from all that there have been. */
	__u64 birth;
	/* If @counts_changes, it moves on when a VMA has changed. */
	__u32 changes;
	_Bool is_loaded;
	/* exec has installed the new mm, and the registers are still the old program's. */
	_Bool is_in_exec;
	_Bool counts_changes;
	_Bool has_least_stack;
	_Bool has_return_probes;
	_Bool tracing;
};

/* Changes whenever a file's contents may have. */
struct framewalk_stamp {
	__u64 size;
	__u64 version;
	__s64 ctime_sec;
	__s64 mtime_sec;
	__u32 ctime_nsec;
	__u32 mtime_nsec;
};

/* A VMA's permissions, and a reference to its file if it has one. */
struct framewalk_vma {
	struct file *file;
	_Bool executable;
	_Bool shared;
};

struct framewalk_vdso {
	const void *object;
	const __u8 *image;
	__u64 size;
};

/* Code that has just been mapped into the current mm. */
struct framewalk_code {
	struct framewalk_mapping mapping;
	/* A regular file, or NULL for a special mapping. */
	struct file *file;
	/* Of the address space. */
	_Bool is_32_bit;
};

/* A task that has asked for notes. */
struct framewalk_reader {
	void *pid;
	__u32 uid;
	__u32 gid;
	_Bool is_privileged;
	_Bool may_ptrace_all;
};

/* The record of the tracepoint. */
struct framewalk_trace {
	__u64 ip;
	__u64 offset;
	const __u8 *path;
	const __u8 *methods;
	__u32 path_length;
	__u32 method_count;
	__u32 frames;
	__u32 end;
};

struct framewalk_word framewalk_read_u32(unsigned long address);
struct framewalk_word framewalk_read_u64(unsigned long address);
struct framewalk_word framewalk_read_hidden(unsigned long address, __u32 size);
_Bool framewalk_is_hidden(unsigned long address, __u32 size);
void framewalk_get_context(struct framewalk_context *context, void *regs);
_Bool framewalk_has_stack(unsigned long bytes);
__u32 framewalk_vma_at(unsigned long address, struct framewalk_mapping *mapping);
unsigned long framewalk_return_address(unsigned long address, unsigned long slot);
__u64 framewalk_nanoseconds(_Bool monotonic);
__u64 framewalk_vector_granules(void);
__u64 framewalk_thread_pointer(void);
void framewalk_trace_walk(const struct framewalk_trace *trace);

int framewalk_add_cpus(unsigned long bytes);
void framewalk_grow_cpus(__u32 part, unsigned long bytes);
void framewalk_remove_cpus(void);
__u32 framewalk_cpus(void);
void *framewalk_cpu_memory(__u32 cpu);
int framewalk_watch_nmis(void);
void framewalk_unwatch_nmis(void);

void framewalk_get_reader(struct framewalk_reader *reader);
__s32 framewalk_tid_for(const struct framewalk_reader *reader);
_Bool framewalk_may_read_memory(const struct framewalk_reader *reader);

const void *framewalk_file_system(struct file *file);
struct inode *framewalk_file_inode(struct file *file);
void framewalk_file_stamp(struct file *file, struct framewalk_stamp *stamp);
char *framewalk_file_path(struct file *file, char *buffer, int size, __u64 *inode, __u32 *device);
long framewalk_read_file(struct file *file, void *buffer, unsigned long size, __s64 offset);
void framewalk_watch_inode(struct inode *inode);
_Bool framewalk_inode_is_mapped(struct inode *inode);
_Bool framewalk_is_run_by(struct file *file, _Bool (*is_wanted)(const void *, struct mm_struct *),
			  const void *data);

_Bool framewalk_describe_code(void *vma, struct framewalk_code *code);
void framewalk_before_user_mode(void (*callback)(const struct framewalk_code *code),
				const struct framewalk_code *code);
void framewalk_wait_for_task_work(void);
_Bool framewalk_find_vdso(struct mm_struct *mm, struct framewalk_vdso *vdso);

int framewalk_next_vma(struct mm_struct *mm, unsigned long address, _Bool code,
		       struct framewalk_mapping *mapping, struct framewalk_vma *vma);
struct mm_struct *framewalk_next_mm(int *pid, __u32 *uid);
void framewalk_put_pid(void *pid);
struct mm_struct *framewalk_mm_of(void *pid, __u32 *uid);
struct mm_struct *framewalk_own_mm(void);
int framewalk_mm_users(struct mm_struct *mm);
struct mm_struct *framewalk_current_mm(void);

__u32 framewalk_gfp(_Bool may_sleep);
void *framewalk_allocate(unsigned long size, _Bool zeroed);
void framewalk_free(void *memory);
struct shrinker *framewalk_add_shrinker(unsigned long (*count)(struct shrinker *,
							       struct shrink_control *),
					unsigned long (*scan)(struct shrinker *,
							      struct shrink_control *));
void framewalk_remove_shrinker(struct shrinker *shrinker);
unsigned long framewalk_to_scan(struct shrink_control *control);

void framewalk_lock(unsigned long bucket);
void framewalk_unlock(unsigned long bucket);
void framewalk_call_rcu(struct callback_head *head, void (*callback)(struct callback_head *));

int framewalk_start_workers(void);
void framewalk_stop_workers(void);
int framewalk_spawn(void (*run)(void *data), void *data, struct file *file);
void **framewalk_job_slot(void);
__u32 framewalk_wake_ups(void);
void framewalk_wake_all(void);
int framewalk_wait_for_wake_up(__u32 seen, __u32 milliseconds);
__u64 framewalk_milliseconds(void);

unsigned long framewalk_memory_bytes(void);
_Bool framewalk_is_admin(void);
_Bool framewalk_may_ptrace_all(void);
__u32 framewalk_paying_uid(void);
_Bool framewalk_in_compat_syscall(void);
_Bool framewalk_pause(void);
const char *framewalk_unwinder_parameter(void);

#ifdef FRAMEWALK_STOCK
#include "port/stock/shim.h"
#endif

#endif /* FRAMEWALK_SHIM_H */
