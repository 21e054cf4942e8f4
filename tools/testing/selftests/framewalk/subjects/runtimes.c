// SPDX-License-Identifier: GPL-2.0
/* Drives the frames of runtimes-*.S. */
#include "cases.h"

typedef void function(void);

/* What a runtime knows of a stack that is not running. */
struct descriptor {
	long id;
	void *sp;
};

void lends_record(void);
void on_child_stack(function *next, void *top, struct descriptor *parent);
void takes_lock(function *next);
void interpreter(function *next);
void hides_zero(void);
void calls_over_zero(function *next);
void claims_to_be_outermost(function *next);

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
	static char below[8192] __attribute__((__aligned__(16)));
	char above[8192] __attribute__((__aligned__(16)));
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
