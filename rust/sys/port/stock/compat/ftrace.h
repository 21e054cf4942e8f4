/* SPDX-License-Identifier: GPL-2.0 */
/* ftrace's callbacks as they are from Linux 6.2 on, for older kernels too. */
#ifndef FRAMEWALK_STOCK_FTRACE_H
#define FRAMEWALK_STOCK_FTRACE_H

#include <linux/ftrace.h>
#include <linux/ptrace.h>

/* FRAMEWALK_FTRACE_FLAGS are those that a callback needs to see arguments, and to nest. */
#if defined(FRAMEWALK_HAS_FTRACE_ARGUMENTS) && defined(CONFIG_DYNAMIC_FTRACE_WITH_ARGS)
#define FRAMEWALK_FTRACE_FLAGS	0
#else
#ifdef FRAMEWALK_HAS_FTRACE_REGS
#define FRAMEWALK_FTRACE_FLAGS	FTRACE_OPS_FL_SAVE_REGS
#else
#define FRAMEWALK_FTRACE_FLAGS	(FTRACE_OPS_FL_SAVE_REGS | FTRACE_OPS_FL_RECURSION_SAFE)
#define ftrace_regs		pt_regs
#define ftrace_get_regs(regs)	(regs)
#endif

/* With that flag there are registers, which the compiler cannot know. */
static inline struct pt_regs *saved_regs(struct ftrace_regs *regs)
{
	struct pt_regs *saved = ftrace_get_regs(regs);

	OPTIMIZER_HIDE_VAR(saved);
	return saved;
}

#undef ftrace_regs_get_argument
#undef ftrace_regs_set_instruction_pointer
#define ftrace_regs_get_argument(regs, n)		regs_get_kernel_argument(saved_regs(regs), n)
#define ftrace_regs_set_instruction_pointer(regs, ip)	instruction_pointer_set(saved_regs(regs), ip)
#endif

#ifndef FRAMEWALK_HAS_ftrace_free_filter
#define ftrace_free_filter(ops) ftrace_set_filter(ops, NULL, 0, 1)
#endif

#endif /* FRAMEWALK_STOCK_FTRACE_H */
