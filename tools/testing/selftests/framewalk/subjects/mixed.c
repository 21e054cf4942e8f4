// SPDX-License-Identifier: GPL-2.0
/* The two ends of a chain made of link.c. With an argument, it stops for a tracer and loops. */
#include <signal.h>

#include "probe.h"

void FIRST(void);

FRAME void last(void)
{
	PROBE();
}

int main(int argc, char **argv)
{
	if (argc > 1)
		raise(SIGSTOP);
	do {
		FIRST();
	} while (argc > 1);
	return 0;
}
