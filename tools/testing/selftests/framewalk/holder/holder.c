// SPDX-License-Identifier: GPL-2.0
/* Claims the right to redirect a function, as a live patch does, and redirects nothing. */
#include <linux/ftrace.h>
#include <linux/module.h>

static char *function = "";
module_param(function, charp, 0);

/* Kernels differ in the type of the last argument. */
static void notrace ignore(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   void *regs)
{
}

static struct ftrace_ops ops = { .func = (void *)ignore, .flags = FTRACE_OPS_FL_IPMODIFY };

static int __init hold(void)
{
	return ftrace_set_filter(&ops, function, strlen(function), 1) ?:
	       register_ftrace_function(&ops);
}
module_init(hold);

static void __exit release(void)
{
	unregister_ftrace_function(&ops);
	ftrace_set_filter(&ops, NULL, 0, 1);
}
module_exit(release);

MODULE_DESCRIPTION("A subject of framewalk's selftests");
MODULE_LICENSE("GPL");
