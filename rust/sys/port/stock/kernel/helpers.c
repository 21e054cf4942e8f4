// SPDX-License-Identifier: GPL-2.0

#include <linux/file.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "helpers.h"

void *framewalk_kmalloc(unsigned long size, unsigned int gfp)
{
	return kmalloc(size, (__force gfp_t)gfp);
}

void framewalk_kfree(void *memory)
{
	kfree(memory);
}

bool framewalk_copy_in(void *to, unsigned long from, unsigned long size)
{
	return !copy_from_user(to, (const void __user *)from, size);
}

bool framewalk_copy_out(unsigned long to, const void *from, unsigned long size)
{
	return !copy_to_user((void __user *)to, from, size);
}

void framewalk_get_file(struct file *file)
{
	get_file(file);
}

void framewalk_fput(struct file *file)
{
	fput(file);
}

void framewalk_mmget(struct mm_struct *mm)
{
	mmget(mm);
}

void framewalk_mmput(struct mm_struct *mm)
{
	mmput(mm);
}

void framewalk_rcu_read_lock(void)
{
	rcu_read_lock();
}

void framewalk_rcu_read_unlock(void)
{
	rcu_read_unlock();
}

void framewalk_synchronize_rcu(void)
{
	synchronize_rcu();
}

void framewalk_rcu_barrier(void)
{
	rcu_barrier();
}

void framewalk_print(bool is_error, const char *text, int length)
{
	if (is_error)
		pr_err("framewalk: %.*s", length, text);
	else
		pr_notice("framewalk: %.*s", length, text);
}

/* objtool cannot be told that a function of a module does not return. */
void framewalk_bug(void)
{
	bool always = true;

	OPTIMIZER_HIDE_VAR(always);
	BUG_ON(always);
}

static int __init start(void)
{
	return framewalk_module_init();
}
module_init(start);

static void __exit end(void)
{
	framewalk_module_exit();
}
module_exit(end);
