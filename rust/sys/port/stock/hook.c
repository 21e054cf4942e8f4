// SPDX-License-Identifier: GPL-2.0

/* Hearing of calls to the kernel's functions, through ftrace. */

#include <linux/ftrace.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "../../shim.h"

/* ftrace's call site is within so many bytes of a function's start, and no function is shorter. */
#define ENTRY_BYTES 16

/* Hooks share an ftrace_ops where they can, since each takes a grace period to remove. */
struct group {
	struct ftrace_ops ops;
	u32 count;
	struct site {
		unsigned long address;
		const void *(*callback)(void *first, void *second);
	} sites[FRAMEWALK_MAX_HOOKS];
};

static void notrace dispatch(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			     struct ftrace_regs *regs)
{
	struct group *group = container_of(ops, struct group, ops);
	struct site *site = group->sites;
	const void *replacement;

	while (ip - site->address >= ENTRY_BYTES) {
		if (++site == group->sites + group->count)
			return;
	}
	replacement = site->callback((void *)ftrace_regs_get_argument(regs, 0),
				     (void *)ftrace_regs_get_argument(regs, 1));
	if (replacement)
		ftrace_regs_set_instruction_pointer(regs, (unsigned long)replacement);
}

/*
 * ftrace_set_filter() would compare the name with that of every function in the
 * kernel. A kprobe that is never armed finds it by binary search.
 */
static int add_sites(struct group *group, const struct framewalk_hook *hooks, u32 count)
{
	struct kprobe *probes __free(kfree) = kcalloc(count, sizeof(*probes), GFP_KERNEL);
	struct kprobe *registered[FRAMEWALK_MAX_HOOKS];
	int error = probes ? 0 : -ENOMEM;
	u32 found = 0;

	while (!error && found < count) {
		struct kprobe *probe = &probes[found];
		struct site *site = &group->sites[found];

		probe->symbol_name = hooks[found].name;
		probe->flags = KPROBE_FLAG_DISABLED;
		error = register_kprobe(probe);
		if (error)
			break;
		*site = (struct site){ (unsigned long)probe->addr, hooks[found].callback };
		registered[found++] = probe;
		error = ftrace_set_filter_ip(&group->ops, site->address, 0, 0);
		group->count += !error;
	}
	unregister_kprobes(registered, found);
	return error;
}

/* On failure, *@culprit is the hook whose function is missing, or else @count. */
void *framewalk_add_hooks(const struct framewalk_hook *hooks, u32 count, bool redirects,
			  u32 *culprit)
{
	struct group *group = kzalloc(sizeof(*group), GFP_KERNEL);
	int error;

	*culprit = count;
	if (!group)
		return ERR_PTR(-ENOMEM);

	/* With PERMANENT, kernel.ftrace_enabled=0 is refused and cannot take the hooks away. */
	group->ops.func = dispatch;
	group->ops.flags = FTRACE_OPS_FL_PERMANENT | (redirects ? FTRACE_OPS_FL_IPMODIFY : 0);
	error = add_sites(group, hooks, count);
	*culprit = group->count;
	error = error ?: register_ftrace_function(&group->ops);
	if (!error)
		return group;

	ftrace_free_filter(&group->ops);
	kfree(group);
	return ERR_PTR(error);
}

/*
 * Once ftrace has met a bug it changes no more code, so the kernel goes on
 * calling the hooks. An exit cannot fail, and to return would free their code.
 */
static void stay_loaded(void)
{
	pr_err("framewalk: ftrace has shut itself down and cannot remove the hooks, so unloading will never finish\n");
	for (;;) {
		set_current_state(TASK_IDLE | TASK_FREEZABLE);
		schedule();
	}
}

/*
 * This waits until every task has slept or run in user mode. So it also waits
 * for replacements that do not sleep, and for the last instructions of a
 * function that has unpinned the module.
 */
void framewalk_remove_hooks(void *hooks)
{
	struct group *group = hooks;

	if (unregister_ftrace_function(&group->ops))
		stay_loaded();
	ftrace_free_filter(&group->ops);
	kfree(group);
}

bool framewalk_pin_module(void)
{
	return try_module_get(THIS_MODULE);
}

void framewalk_unpin_module(void)
{
	module_put(THIS_MODULE);
}
