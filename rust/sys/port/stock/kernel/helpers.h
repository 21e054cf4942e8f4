/* SPDX-License-Identifier: GPL-2.0 */
/* What the stand-in for the kernel crate calls. bindgen reads this without the configuration. */
#ifndef FRAMEWALK_HELPERS_H
#define FRAMEWALK_HELPERS_H

struct file;
struct mm_struct;

void *framewalk_kmalloc(unsigned long size, unsigned int gfp);
void framewalk_kfree(void *memory);
_Bool framewalk_copy_in(void *to, unsigned long from, unsigned long size);
_Bool framewalk_copy_out(unsigned long to, const void *from, unsigned long size);

void framewalk_get_file(struct file *file);
void framewalk_fput(struct file *file);
void framewalk_mmget(struct mm_struct *mm);
void framewalk_mmput(struct mm_struct *mm);

void framewalk_rcu_read_lock(void);
void framewalk_rcu_read_unlock(void);
void framewalk_synchronize_rcu(void);
void framewalk_rcu_barrier(void);

void framewalk_print(_Bool is_error, const char *text, int length);
void framewalk_bug(void);

/* module! defines these. */
int framewalk_module_init(void);
void framewalk_module_exit(void);

#endif /* FRAMEWALK_HELPERS_H */
