// SPDX-License-Identifier: GPL-2.0
#include "probe.h"

__attribute__((__constructor__)) FRAME void constructor(void)
{
	PROBE();
}
