// SPDX-License-Identifier: GPL-2.0

/* /dev/framewalk. */

#include <linux/compat.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "../../shim.h"

static struct framewalk_node callbacks;

static int node_open(struct inode *inode, struct file *file)
{
	file->private_data = callbacks.open();
	return PTR_ERR_OR_ZERO(file->private_data);
}

static long node_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	return callbacks.ioctl(file->private_data, cmd, arg);
}

static int node_release(struct inode *inode, struct file *file)
{
	callbacks.release(file->private_data);
	return 0;
}

static const struct file_operations operations = {
	.owner		= THIS_MODULE,
	.open		= node_open,
	.unlocked_ioctl	= node_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
	.release	= node_release,
};

static struct miscdevice device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= "framewalk",
	.fops	= &operations,
};

int framewalk_add_node(const struct framewalk_node *node)
{
	callbacks = *node;
	return misc_register(&device);
}

void framewalk_remove_node(void)
{
	misc_deregister(&device);
}
