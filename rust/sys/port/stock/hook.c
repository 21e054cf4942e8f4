// SPDX-License-Identifier: GPL-2.0

/* Hearing of calls to the kernel's functions, through ftrace. */

#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "../../shim.h"
#include "compat/ftrace.h"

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
	struct probe {
		struct kprobe kprobe;
		const void *(*callback)(void *first, void *second);
		bool is_armed;
	} probes[FRAMEWALK_MAX_HOOKS];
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

static int dispatch_kprobe(struct kprobe *kprobe, struct pt_regs *regs)
{
	struct probe *probe = container_of(kprobe, struct probe, kprobe);

	probe->callback((void *)regs_get_kernel_argument(regs, 0),
			(void *)regs_get_kernel_argument(regs, 1));
	return 0;
}

/*
 * This names the call site exactly. Given a function's start, ftrace takes any
 * site up to the next symbol, and that can be in an unused weak function.
 */
static int trace_function(struct ftrace_ops *ops, unsigned long address)
{
	/* A kprobe's address is past x86's ENDBR. arm64 first saves lr, perhaps after a BTI. */
	if (IS_ENABLED(CONFIG_X86))
		return ftrace_set_filter_ip(ops, address, 0, 0);
	if (!ftrace_set_filter_ip(ops, address + 4, 0, 0))
		return 0;
	return ftrace_set_filter_ip(ops, address + 8, 0, 0);
}

/*
 * ftrace_set_filter() would compare the name with that of every function in the
 * kernel. A kprobe finds it by binary search, and is armed only if it has to be.
 */
static int add_sites(struct group *group, const struct framewalk_hook *hooks, u32 count)
{
	struct kprobe *unused[FRAMEWALK_MAX_HOOKS];
	int error = 0, unused_count = 0;

	while (!error && group->count < count) {
		const struct framewalk_hook *hook = &hooks[group->count];
		struct probe *probe = &group->probes[group->count];
		struct site *site = &group->sites[group->count];

		probe->callback = hook->callback;
		probe->kprobe.symbol_name = hook->name;
		probe->kprobe.pre_handler = dispatch_kprobe;
		probe->kprobe.flags = KPROBE_FLAG_DISABLED;
		error = register_kprobe(&probe->kprobe);
		if (error)
			break;
		*site = (struct site){ (unsigned long)probe->kprobe.addr, hook->callback };
		error = trace_function(&group->ops, site->address);
		if (error == -EINVAL && hook->may_use_kprobe) {
			error = enable_kprobe(&probe->kprobe);
			probe->is_armed = !error;
		}
		if (!probe->is_armed)
			unused[unused_count++] = &probe->kprobe;
		group->count += !error;
	}
	unregister_kprobes(unused, unused_count);
	return error;
}

static void free_group(struct group *group)
{
	for (u32 i = 0; i < group->count; i++) {
		if (group->probes[i].is_armed)
			unregister_kprobe(&group->probes[i].kprobe);
	}
	ftrace_free_filter(&group->ops);
	kfree(group);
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
	group->ops.flags = FRAMEWALK_FTRACE_FLAGS | FTRACE_OPS_FL_PERMANENT |
			   (redirects ? FTRACE_OPS_FL_IPMODIFY : 0);
	error = add_sites(group, hooks, count);
	*culprit = group->count;
	error = error ?: register_ftrace_function(&group->ops);
	if (!error)
		return group;

	free_group(group);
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
		schedule_timeout(MAX_SCHEDULE_TIMEOUT);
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
	free_group(group);
}

bool framewalk_pin_module(void)
{
	return try_module_get(THIS_MODULE);
}

void framewalk_unpin_module(void)
{
	module_put(THIS_MODULE);
}
