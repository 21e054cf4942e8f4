/* SPDX-License-Identifier: GPL-2.0 */
/* What the C files of the sample path share. */
#ifndef FRAMEWALK_SAMPLE_H
#define FRAMEWALK_SAMPLE_H

#include <linux/percpu.h>

struct pt_regs;

/* What this CPU's walks write to, or NULL. */
DECLARE_PER_CPU(void *, framewalk_this_cpu);

#ifdef CONFIG_X86
struct pt_regs *framewalk_regs_in_nmi(struct pt_regs *saved);
#else
/* The entry code masks even pseudo-NMIs until it has saved the registers. */
static inline struct pt_regs *framewalk_regs_in_nmi(struct pt_regs *saved)
{
	return saved;
}
#endif

#endif /* FRAMEWALK_SAMPLE_H */
