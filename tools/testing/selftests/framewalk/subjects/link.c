// SPDX-License-Identifier: GPL-2.0
/* One link of a chain whose functions are each built differently: NAME calls NEXT. */
#include "probe.h"

void NEXT(void);

FRAME void NAME(void)
{
	long locals[LOCALS];

	asm volatile("" : : "r"(locals) : "memory");
	NEXT();
	asm volatile("" : : "r"(locals) : "memory");
}
