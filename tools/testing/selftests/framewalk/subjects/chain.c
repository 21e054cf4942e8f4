// SPDX-License-Identifier: GPL-2.0
/*
 * main, outer, middle, inner: built by every toolchain and in every format.
 * It probes twice, so that a test can act in between. With an argument, it
 * spins for that many millions of rounds between the probes.
 */
#include <stdlib.h>

#include "probe.h"

FRAME long inner(long rounds)
{
	long sum = 0;

	if (!rounds)
		PROBE();
	for (long i = 0; i < rounds; i++)
		asm volatile("" : "+r"(sum));
	return sum;
}

/* In the builds with several executable segments, this has one of its own. */
#ifdef FAR
ATTRIBUTES(section(".far"))
#endif
FRAME long middle(long rounds)
{
	long locals[40];

	asm volatile("" : : "r"(locals) : "memory");
	locals[0] = inner(rounds);
	asm volatile("" : : "r"(locals) : "memory");
	return locals[0];
}

FRAME long outer(long rounds)
{
	return middle(rounds) + 1;
}

int main(int argc, char **argv)
{
	long millions = argc > 1 ? atol(argv[1]) : 0;

	outer(0);
	while (millions--) {
		for (int i = 0; i < 1000; i++)
			outer(1000);
	}
	outer(0);
	return 0;
}
