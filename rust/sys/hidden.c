// SPDX-License-Identifier: GPL-2.0

/*
 * Reading pages that are in memory, but whose page table entries fault so that
 * the kernel learns of the next access. NUMA balancing makes such entries, and
 * so does reclaim on an arm64 processor with no hardware access flag. A thread
 * may never touch the page of its outermost frames again, and so never cure it.
 *
 * A sample cannot take that fault, and should not: it would count as the
 * program's own access, and move the page. So this follows the page tables, as
 * perf does for PERF_SAMPLE_DATA_PAGE_SIZE, and reads through the direct map.
 * It changes nothing, and pages that are not in memory stay unreadable.
 */

#include <linux/nospec.h>
#include <linux/pgtable.h>

#include "compat.h"
#include "shim.h"

#ifdef CONFIG_64BIT
/* The hidden page at @address, or 0. With interrupts off, no page table can be freed. */
static unsigned long hidden_pfn(unsigned long address)
{
	const bool old_faults = IS_ENABLED(CONFIG_ARM64);
	unsigned long limit = TASK_SIZE_MAX;
	pgd_t *pgdp, pgd;
	p4d_t *p4dp, p4d;
	pud_t *pudp, pud;
	pmd_t pmd;
	pte_t pte;

	if (address >= limit)
		return 0;
	/* x86's array_index_nospec() takes no constant of more than 32 bits. */
	OPTIMIZER_HIDE_VAR(limit);
	pgdp = pgd_offset(current->mm, array_index_nospec(address, limit));
	pgd = READ_ONCE(*pgdp);
	if (pgd_none(pgd))
		return 0;
	p4dp = p4d_offset_lockless(pgdp, pgd, address);
	p4d = READ_ONCE(*p4dp);
	if (!p4d_present(p4d))
		return 0;
	pudp = pud_offset_lockless(p4dp, p4d, address);
	pud = READ_ONCE(*pudp);
	if (!pud_present(pud) || pud_leaf(pud))
		return 0;
	pmd = READ_ONCE(*pmd_offset_lockless(pudp, pud, address));
	if (!pmd_present(pmd))
		return 0;
	if (pmd_leaf(pmd)) {
		if (!pmd_protnone(pmd) && !(old_faults && !pmd_young(pmd)))
			return 0;
		return pmd_pfn(pmd) + pte_index(address);
	}
	pte = READ_ONCE(*pte_offset_kernel(&pmd, address));
	if (!pte_present(pte) || pte_special(pte))
		return 0;
	return pte_protnone(pte) || (old_faults && !pte_young(pte)) ? pte_pfn(pte) : 0;
}

/* PROT_NONE makes the same entries, and must stay unreadable. */
static bool is_readable_ram(unsigned long address)
{
	const unsigned long excluded = VM_IO | VM_PFNMAP | VM_MIXEDMAP | VM_HUGETLB;
	struct vma_snapshot vma;

	return vma_snapshot_current(address, &vma) && (vma.flags & (VM_READ | excluded)) == VM_READ;
}

/* Reads an aligned word, whether its page is hidden or not. Interrupts are off. */
static struct framewalk_word read_aligned(unsigned long address)
{
	unsigned long pfn = hidden_pfn(address);
	u64 value;

	if (!pfn || !is_readable_ram(address))
		return framewalk_read_u64(address);
	__get_kernel_nofault(&value, __va(PFN_PHYS(pfn)) + offset_in_page(address), u64, fault);

	/* Nothing holds the page. If it is still the same one, the value was the task's. */
	smp_rmb();
	if (hidden_pfn(address) == pfn)
		return (struct framewalk_word){ value, true };
fault:
	return framewalk_read_u64(address);
}

/* The @size bytes at @address are the low ones of the result. Under RCU, with page faults off. */
struct framewalk_word framewalk_read_hidden(unsigned long address, u32 size)
{
	unsigned long skipped = address % sizeof(u64), start = untagged_addr(address) - skipped;
	struct framewalk_word word, high;
	unsigned long flags;

	local_irq_save(flags);
	word = read_aligned(start);
	word.value >>= skipped * BITS_PER_BYTE;
	if (word.valid && skipped + size > sizeof(u64)) {
		high = read_aligned(start + sizeof(u64));
		word.value |= high.value << (sizeof(u64) - skipped) * BITS_PER_BYTE;
		word.valid = high.valid;
	}
	local_irq_restore(flags);
	return word;
}

/* Whether the first or the last of the @size bytes at @address is in a hidden page. */
bool framewalk_is_hidden(unsigned long address, u32 size)
{
	unsigned long flags;
	bool is_hidden;

	address = untagged_addr(address);
	local_irq_save(flags);
	is_hidden = hidden_pfn(address) || hidden_pfn(address + size - 1);
	local_irq_restore(flags);
	return is_hidden;
}
#endif
