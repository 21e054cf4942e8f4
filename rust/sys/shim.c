// SPDX-License-Identifier: GPL-2.0

#include <linux/compat.h>
#include <linux/cred.h>
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/iversion.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/pid_namespace.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/shrinker.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>
#include <linux/user_namespace.h>

/* The structs of the ioctls are copied as bytes. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include <linux/framewalk.h>
#pragma GCC diagnostic pop

#include "shim.h"

#ifdef FRAMEWALK_STOCK
#include "stock/vma.h"
#else
#include "series.h"
#endif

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

/* As get_user(), this masks the address against speculation. */
#define READ_WORD(type, address) ({						\
	const type __user *from = u64_to_user_ptr(address);			\
	struct framewalk_word word = {};					\
	type value;								\
										\
	if (can_do_masked_user_access())					\
		from = masked_user_access_begin(from);				\
	if (can_do_masked_user_access() || user_read_access_begin(from, sizeof(type))) { \
		unsafe_get_user(value, from, fault);				\
		word = (struct framewalk_word){ value, true };			\
fault:										\
		user_read_access_end();						\
	}									\
	word;									\
})

struct framewalk_word framewalk_read_u32(u64 address)
{
	return READ_WORD(u32, address);
}

struct framewalk_word framewalk_read_u64(u64 address)
{
	return READ_WORD(u64, address);
}

/* What the common frames take below the walk's own, with a page fault on top. */
#define LEAST_STACK	1536
/* The share of a demand for stack that is for an interrupt, which cannot come on top of an NMI. */
#define INTERRUPT_SHARE	2048

/* Modules are not told where interrupt stacks are. Page faults are off. */
static noinline bool interrupt_has_stack(unsigned long sp, unsigned long bytes)
{
#ifdef CONFIG_X86
	char byte;

	/* Each ends in a guard page, unless the kernel is built without CONFIG_VMAP_STACK. */
	if (bytes >= IRQ_STACK_SIZE)
		return false;
	for (unsigned long at = PAGE_ALIGN_DOWN(sp); at > sp - bytes; at -= PAGE_SIZE)
		__get_kernel_nofault(&byte, at - 1, char, guard);
	return true;
guard:
	return false;
#else
	/* They are aligned to their size. */
	return (sp & (IRQ_STACK_SIZE - 1)) >= bytes;
#endif
}

static __always_inline bool has_stack(unsigned long bytes, unsigned long in_an_nmi)
{
	unsigned long sp = current_stack_pointer;
	unsigned long left = sp - (unsigned long)task_stack_page(current);

	if (left < THREAD_SIZE)
		return left >= bytes;
	return interrupt_has_stack(sp, in_nmi() ? in_an_nmi : bytes);
}

bool framewalk_has_stack(unsigned long bytes)
{
	return has_stack(bytes, bytes - min(bytes, INTERRUPT_SHARE));
}

void framewalk_get_context(struct framewalk_context *context)
{
	*context = (struct framewalk_context){
		.mm		= current->mm,
		.initial_sp	= READ_ONCE(current->mm->start_stack),
		.code_mask	= U64_MAX,
		.cpu		= smp_processor_id(),
		.tracing	= trace_framewalk_walk_enabled(),
		.has_least_stack = has_stack(LEAST_STACK, LEAST_STACK),
	};
#ifdef CONFIG_ARM64_PTR_AUTH
	if (system_supports_address_auth())
		context->code_mask = ~ptrauth_user_pac_mask();
#endif
#ifdef CONFIG_UPROBES
	context->has_return_probes = current->utask;
#endif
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

bool framewalk_is_run_by(struct file *file, bool (*is_wanted)(const void *, struct mm_struct *),
			 const void *data)
{
	struct address_space *mapping = file->f_mapping;
	struct rb_node *node;

	i_mmap_lock_read(mapping);
	for (node = rb_first_cached(&mapping->i_mmap); node; node = rb_next(node)) {
		struct vm_area_struct *vma = rb_entry(node, struct vm_area_struct, shared.rb);

		if ((READ_ONCE(vma->vm_flags) & VM_EXEC) && is_wanted(data, vma->vm_mm))
			break;
	}
	i_mmap_unlock_read(mapping);
	return node;
}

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
int framewalk_next_vma(struct mm_struct *mm, u64 address, bool code,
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
		result->executable = vma->vm_flags & VM_EXEC;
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

/* Gets the mm of the first thread from *@nr on that has one, and moves *@nr past it. */
struct mm_struct *framewalk_next_mm(int *nr, u32 *uid)
{
	struct mm_struct *mm = NULL;
	struct task_struct *task;
	struct pid *pid;

	guard(rcu)();
	while (!mm && (pid = find_ge_pid(*nr, &init_pid_ns))) {
		*nr = pid_nr(pid) + 1;
		task = pid_task(pid, PIDTYPE_PID);
		if (task) {
			mm = get_task_mm(task);
			*uid = paying_uid(__task_cred(task));
		}
	}
	return mm;
}

int framewalk_mm_users(struct mm_struct *mm)
{
	return atomic_read(&mm->mm_users);
}

struct mm_struct *framewalk_current_mm(void)
{
	return current->mm;
}

u32 framewalk_gfp(bool may_sleep)
{
	gfp_t gfp = may_sleep ? GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL : GFP_ATOMIC;

	return (__force u32)(gfp | __GFP_NOWARN);
}

void *framewalk_allocate(unsigned long size, bool zeroed)
{
	return kvmalloc(size, (__force gfp_t)framewalk_gfp(true) | (zeroed ? __GFP_ZERO : 0));
}

void framewalk_free(void *memory)
{
	kvfree(memory);
}

struct shrinker *framewalk_add_shrinker(unsigned long (*count)(struct shrinker *,
							       struct shrink_control *),
					unsigned long (*scan)(struct shrinker *,
							      struct shrink_control *))
{
	struct shrinker *shrinker = shrinker_alloc(0, "framewalk");

	if (shrinker) {
		shrinker->count_objects = count;
		shrinker->scan_objects = scan;
		shrinker_register(shrinker);
	}
	return shrinker;
}

void framewalk_remove_shrinker(struct shrinker *shrinker)
{
	shrinker_free(shrinker);
}

unsigned long framewalk_to_scan(struct shrink_control *control)
{
	return control->nr_to_scan;
}

/* The buckets of all maps share these locks, which never nest. */
static spinlock_t locks[128] = { [0 ... 127] = __SPIN_LOCK_UNLOCKED(framewalk_locks) };

void framewalk_lock(unsigned long bucket)
{
	spin_lock(&locks[bucket % ARRAY_SIZE(locks)]);
}

void framewalk_unlock(unsigned long bucket)
{
	spin_unlock(&locks[bucket % ARRAY_SIZE(locks)]);
}

void framewalk_call_rcu(struct callback_head *head, void (*callback)(struct callback_head *))
{
	static_assert(sizeof(*head) == 2 * sizeof(long));
	call_rcu(head, callback);
}

unsigned long framewalk_memory_bytes(void)
{
	return totalram_pages() << PAGE_SHIFT;
}

u32 framewalk_cpus(void)
{
	return nr_cpu_ids;
}

bool framewalk_is_admin(void)
{
	return capable(CAP_SYS_ADMIN);
}

u32 framewalk_paying_uid(void)
{
	return paying_uid(current_cred());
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
