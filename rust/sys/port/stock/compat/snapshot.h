/* SPDX-License-Identifier: GPL-2.0 */
/* vma_snapshot_current(), whose rules patches/ has, for a kernel without the series. */
#ifndef FRAMEWALK_STOCK_SNAPSHOT_H
#define FRAMEWALK_STOCK_SNAPSHOT_H

struct vma_snapshot {
	unsigned long start, end, pgoff, flags;
	const void *inode, *special;
};

/* Reads a word of what may have been freed, or goes to the label "gone". Page faults are off. */
#define PEEK(to, from) __get_kernel_nofault(&(to), &(from), unsigned long, gone)

#if defined(FRAMEWALK_HAS_SPECULATION)
static __always_inline struct vm_area_struct *guess_vma(struct mm_struct *mm, unsigned long address)
{
	MA_STATE(mas, &mm->mm_mt, address, address);

	return mas_walk(&mas);
}
#elif defined(MM_MT_FLAGS)
#if !(MM_MT_FLAGS & MT_FLAGS_USE_RCU)
#error "framewalk: this kernel is not supported: it frees its trees of mappings without RCU"
#endif

/*
 * mas_walk() starts again until it meets no dead node. Before Linux 6.6 a writer
 * marks a node as dead before it replaces it, so a sample that interrupts it
 * there would spin for good. No probe can tell, but this way down has a bound.
 *
 * Such a node has lost its first pivot, and nothing else. Where that matters, the
 * next bit of @guesses chooses between the first two slots.
 */
static __always_inline void *descend(struct mm_struct *mm, unsigned long address, int guesses,
				     bool *met_dead)
{
	unsigned long entry = (unsigned long)rcu_dereference_raw(mm->mm_mt.ma_root);

	if (!xa_is_internal((void *)entry))
		return NULL;
	for (int level = 0; level < MAPLE_HEIGHT_MAX && entry >= PAGE_OFFSET; level++) {
		enum maple_type type = (entry >> MAPLE_NODE_TYPE_SHIFT) & MAPLE_NODE_TYPE_MASK;
		struct maple_node *node = (void *)(entry & ~MAPLE_NODE_MASK);
		bool has_gaps = type == maple_arange_64;
		unsigned long *pivots = has_gaps ? node->ma64.pivot : node->mr64.pivot;
		void __rcu **slots = has_gaps ? node->ma64.slot : node->mr64.slot;
		int last = (has_gaps ? MAPLE_ARANGE64_SLOTS : MAPLE_RANGE64_SLOTS) - 1, slot;
		unsigned long pivot, first_entry, parent;
		bool is_first;

		for (slot = 1; slot < last; slot++) {
			PEEK(pivot, pivots[slot]);
			if (pivot >= address)
				break;
		}
		PEEK(entry, slots[slot]);
		PEEK(first_entry, slots[0]);
		PEEK(pivot, pivots[0]);
		is_first = pivot >= address;

		/* Finish with the node before asking whether it is dead: its own parent. */
		smp_rmb();
		PEEK(parent, node->parent);
		if ((parent & ~MAPLE_NODE_MASK) == (unsigned long)node) {
			*met_dead = true;
			is_first = (slot == 1 || slot == last) && (guesses & 1);
			guesses >>= 1;
		}
		if (is_first)
			entry = first_entry;
		if (type == maple_leaf_64)
			return entry >= PAGE_OFFSET ? (void *)entry : NULL;
	}
gone:
	return NULL;
}

/* These are all the guesses for three dead nodes. One that has been replaced is met only once. */
static __always_inline struct vm_area_struct *guess_vma(struct mm_struct *mm, unsigned long address)
{
	for (int guesses = 0; guesses < 8; guesses++) {
		bool met_dead = false;
		struct vm_area_struct *vma = descend(mm, address, guesses, &met_dead);
		unsigned long start, end;

		if (!met_dead)
			return vma;
		if (!vma)
			continue;
		PEEK(start, vma->vm_start);
		PEEK(end, vma->vm_end);
		if (start <= address && address < end)
			return vma;
	}
gone:
	return NULL;
}
#else
/* No red-black tree of VMAs is higher. */
#define TREE_HEIGHT 48

/* A rotation can make this miss, and a node that has been freed can lead anywhere. */
static __always_inline struct vm_area_struct *guess_vma(struct mm_struct *mm, unsigned long address)
{
	struct rb_node *node = READ_ONCE(mm->mm_rb.rb_node);

	for (int i = 0; i < TREE_HEIGHT && (unsigned long)node >= PAGE_OFFSET; i++) {
		struct vm_area_struct *vma = rb_entry(node, struct vm_area_struct, vm_rb);
		struct mm_struct *owner;
		unsigned long start, end;

		PEEK(owner, vma->vm_mm);
		PEEK(start, vma->vm_start);
		PEEK(end, vma->vm_end);
		if (owner != mm)
			break;
		if (start <= address && address < end)
			return vma;
		PEEK(node, *(address < start ? &node->rb_left : &node->rb_right));
	}
gone:
	return NULL;
}
#endif

/*
 * Copies the VMA at @address, without a lock. Without per-VMA locks it may have
 * been freed, so the copy's pointers are only names.
 */
static __always_inline struct vm_area_struct *copy_vma_once(struct mm_struct *mm,
							    unsigned long address,
							    struct vma_snapshot *copy)
{
	struct vm_area_struct *vma = guess_vma(mm, address);
	struct mm_struct *owner;
	struct file *file;

	if (!vma)
		return NULL;
	PEEK(owner, vma->vm_mm);
	PEEK(file, vma->vm_file);
	PEEK(copy->start, vma->vm_start);
	PEEK(copy->end, vma->vm_end);
	PEEK(copy->pgoff, vma->vm_pgoff);
	PEEK(copy->flags, vma->vm_flags);
	copy->inode = NULL;
	copy->special = NULL;
	if (owner != mm || address < copy->start || address >= copy->end)
		return NULL;

	/* Even with those locks, some kernels free an overlay's backing file without a grace period. */
	if (!file)
		PEEK(copy->special, vma->vm_private_data);
	else if ((unsigned long)file >= PAGE_OFFSET)
		PEEK(copy->inode, file->f_inode);
	else
		return NULL;
	return vma;
gone:
	return NULL;
}

#if defined(FRAMEWALK_HAS_VMA_DETACHED)
/* A VMA is freed after a grace period, and is marked as detached before it lets its file go. */
static inline bool vma_snapshot_current(unsigned long address, struct vma_snapshot *copy)
{
	struct vm_area_struct *vma = copy_vma_once(current->mm, address, copy);

	/* Finish the copy before looking at the mark. */
	smp_rmb();
	return vma && !READ_ONCE(vma->detached);
}
#else
/* A VMA may be reused at once. If the mm may have been written meanwhile, a second look must agree. */
static inline bool vma_snapshot_current(unsigned long address, struct vma_snapshot *copy)
{
	struct mm_struct *mm = current->mm;
	struct vma_snapshot again;
#ifdef FRAMEWALK_HAS_SPECULATION
	unsigned int seq;
	bool quiet = mmap_lock_speculate_try_begin(mm, &seq);
#endif

	if (!copy_vma_once(mm, address, copy))
		return false;
#ifdef FRAMEWALK_HAS_SPECULATION
	if (quiet && !mmap_lock_speculate_retry(mm, seq))
		return true;
#endif

	/* Finish the first copy before starting on the second. */
	smp_rmb();
	return copy_vma_once(mm, address, &again) && !memcmp(copy, &again, sizeof(again));
}
#endif

/* Without per-VMA locks the kernel keeps no count. The module then has its own, from two hooks. */
static inline bool count_changes(struct mm_struct *mm, unsigned int *changes)
{
#ifdef CONFIG_PER_VMA_LOCK
	/* It is an int or a seqcount_t, by release. */
	static_assert(offsetof(seqcount_t, sequence) == 0);
	/* Pairs with the barrier in vma_end_write_all(). */
	*changes = smp_load_acquire((unsigned int *)&mm->mm_lock_seq);
#endif
	return true;
}

#endif /* FRAMEWALK_STOCK_SNAPSHOT_H */
