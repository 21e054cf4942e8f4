// SPDX-License-Identifier: GPL-2.0
/*
 * A library without relocations, so that mmap() alone can load it. Its two
 * builds have the same size and layout, and frames of different sizes.
 */
#include "probe.h"

FRAME void plugin(void (*next)(void))
{
	long locals[LOCALS];

	asm volatile("" : : "r"(locals) : "memory");
	next();
	KEEP();
}
