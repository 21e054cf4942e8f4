// SPDX-License-Identifier: GPL-2.0
/* Drives the frames of runtimes-*.S. */
#include "cases.h"
#include "linked.h"

FRAME void leaf(void)
{
	PROBE();
}

FRAME void block_copy(void)
{
#ifndef __arm__
	lends_record();
#endif
	/* Once for each probe. */
	WAIT();
	WAIT();
}

FRAME void effects(void)
{
	static _Alignas(16) char below[8192];
	_Alignas(16) char above[8192];
	static struct descriptor parent;

	on_child_stack(leaf, below + sizeof(below), &parent);
	on_child_stack(leaf, above + sizeof(above), &parent);
	KEEP();
}

FRAME void contended(void)
{
#ifdef __x86_64__
	takes_lock(leaf);
#endif
	WAIT();
}

FRAME void grows_frame(void)
{
#ifdef __x86_64__
	interpreter(leaf);
#endif
	WAIT();
}

FRAME void null_on_top(void)
{
	hides_zero();
	WAIT();
}

FRAME void null_below(void)
{
	calls_over_zero(leaf);
	KEEP();
}

FRAME void spins(void)
{
	for (;;)
		KEEP();
}

/* For the judge to find fault with. */
FRAME void stump(void)
{
	claims_to_be_outermost(spins);
	KEEP();
}

MAIN(CASE(block_copy), CASE(effects), CASE(contended), CASE(null_on_top), CASE(null_below),
	CASE(grows_frame), CASE(stump))
