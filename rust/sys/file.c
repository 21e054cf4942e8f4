// SPDX-License-Identifier: GPL-2.0

/* The shims for files. */

#include <linux/fs.h>
#include <linux/iversion.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/uio.h>

#include "shim.h"

struct inode *framewalk_file_inode(struct file *file)
{
	return file_inode(file);
}

/* Only a name. */
const void *framewalk_file_system(struct file *file)
{
	return file_inode(file)->i_sb;
}

void framewalk_file_stamp(struct file *file, struct framewalk_stamp *stamp)
{
	struct inode *inode = file_inode(file);
	struct timespec64 ctime = inode_get_ctime(inode), mtime = inode_get_mtime(inode);

	/* Times are coarse. Once it has been queried, the version moves on the next write. */
	*stamp = (struct framewalk_stamp){
		.size		= i_size_read(inode),
		.version	= IS_I_VERSION(inode) ? inode_query_iversion(inode) : 0,
		.ctime_sec	= ctime.tv_sec,
		.mtime_sec	= mtime.tv_sec,
		.ctime_nsec	= ctime.tv_nsec,
		.mtime_nsec	= mtime.tv_nsec,
	};
}

/* The file as /proc/PID/maps shows it, which on overlayfs is not the one that is mapped. */
char *framewalk_file_path(struct file *file, char *buffer, int size, u64 *inode, u32 *device)
{
	*inode = file_user_inode(file)->i_ino;
	*device = new_encode_dev(file_user_inode(file)->i_sb->s_dev);
	return d_path(file_user_path(file), buffer, size);
}

/*
 * kernel_read() would do, but for two things. The program's O_DIRECT must not
 * apply, and its file's watchers must not hear of an access that it never made.
 */
long framewalk_read_file(struct file *file, void *buffer, unsigned long size, s64 offset)
{
	struct kvec vec = { .iov_base = buffer, .iov_len = min_t(size_t, size, MAX_RW_COUNT) };
	struct iov_iter iter;
	struct kiocb iocb;
	int error;

	if (!(file->f_mode & FMODE_READ) || !file->f_op->read_iter ||
	    !S_ISREG(file_inode(file)->i_mode))
		return -EBADF;
	if (offset < 0 || offset > MAX_LFS_FILESIZE - vec.iov_len)
		return -EINVAL;
	error = rw_verify_area(READ, file, &offset, vec.iov_len);
	if (error)
		return error;

	init_sync_kiocb(&iocb, file);
	iocb.ki_flags &= ~IOCB_DIRECT;
	iocb.ki_pos = offset;
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, vec.iov_len);
	return file->f_op->read_iter(&iocb, &iter);
}

/* Asks to be told of its end. */
void framewalk_watch_inode(struct inode *inode)
{
#ifndef FRAMEWALK_STOCK
	set_bit(AS_UNWIND_USER, &inode->i_data.flags);
#endif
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
