// SPDX-License-Identifier: GPL-2.0

/* The shims for parameters, memory, locks and the current task. */

#include <linux/capability.h>
#include <linux/compat.h>
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/sched/signal.h>
#include <linux/shrinker.h>
#include <linux/slab.h>

/* The structs of the ioctls are copied as bytes. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include <linux/framewalk.h>
#pragma GCC diagnostic pop

#include "shim.h"

/* The module! macro has no string parameters. */
static char unwinder[16];
module_param_string(unwinder, unwinder, sizeof(unwinder), 0444);
MODULE_PARM_DESC(unwinder, "eh_frame or sframe to prefer that format, or frame_pointer for none");

const char *framewalk_unwinder_parameter(void)
{
	return unwinder;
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

/* Small arrays come from the direct map and large ones from vmalloc, both scarce on 32 bits. */
unsigned long framewalk_memory_bytes(void)
{
	unsigned long direct = (totalram_pages() - totalhigh_pages()) << PAGE_SHIFT;

	if (IS_ENABLED(CONFIG_64BIT))
		return direct;
	return min_t(unsigned long, direct, VMALLOC_END - VMALLOC_START);
}

u32 framewalk_cpus(void)
{
	return nr_cpu_ids;
}

bool framewalk_is_admin(void)
{
	return capable(CAP_SYS_ADMIN);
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
