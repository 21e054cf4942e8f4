// SPDX-License-Identifier: GPL-2.0
/*
 * A chain in which each function has one caller, and whose time is spread over
 * prologues, bodies and epilogues. It probes once, and then runs for ever.
 */
#include "probe.h"

/* A leaf without a frame. */
FRAME long fifth(long n)
{
	return n * 7 + (n >> 3);
}

/* It saves many registers. */
FRAME long fourth(long a, long b, long c, long d)
{
	long e = fifth(a), f = fifth(b + e), g = fifth(c ^ f);

	return (a * e + b * f + c * g) ^ fifth(d);
}

/* Its frame has a size that is not known until it runs. */
FRAME long third(long n)
{
	long locals[(n & 7) + 1];

	USE(locals);
	locals[0] = fourth(n, n + 1, n + 2, n + 3);
	USE(locals);
	return locals[0];
}

/* It has a way out that makes no frame, and one with a large frame and floats. */
FRAME long second(long n)
{
	long locals[1200];
	double scale = n * 0.5;

	if (n % 4 == 0)
		return 1;
	USE(locals);
	return third(n) * scale;
}

FRAME long first(long n)
{
	return second(n) + second(n + 1);
}

int main(void)
{
	PROBE();
	for (long n = 0;; n = (n + 1) & 1023)
		USE(first(n));
}
