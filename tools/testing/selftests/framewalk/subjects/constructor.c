// SPDX-License-Identifier: GPL-2.0
/* A library that probes before main() runs. brief.c is linked with it. */
#include "probe.h"

__attribute__((__constructor__)) FRAME void constructor(void)
{
	PROBE();
}
