// SPDX-License-Identifier: GPL-2.0

/* The shims for the string parameter, locks and the current task. */

#include <linux/capability.h>
#include <linux/compat.h>
#include <linux/moduleparam.h>
#include <linux/sched/signal.h>
#include <linux/spinlock.h>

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

bool framewalk_is_admin(void)
{
	return capable(CAP_SYS_ADMIN);
}

bool framewalk_may_ptrace_all(void)
{
	return capable(CAP_SYS_PTRACE);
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
