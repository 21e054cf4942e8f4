// SPDX-License-Identifier: GPL-2.0
/* A library with a function whose resolver runs inside the dynamic linker's lazy binding. */
#include "probe.h"

static void chosen(void)
{
}

static FRAME void (*resolver(void))(void)
{
	PROBE();
	return chosen;
}

void call_lazily(void) __attribute__((__ifunc__("resolver")));
