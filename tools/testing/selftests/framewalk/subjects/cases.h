/* SPDX-License-Identifier: GPL-2.0 */
/* A subject with several cases, which its arguments choose. */
#ifndef CASES_H
#define CASES_H

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "probe.h"

struct test_case {
	const char *name;
	void (*run)(void);
};

#define CASE(function) { #function, function }

static inline void must(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

/* Lets a tracer start here. */
static inline void stop(void)
{
	raise(SIGSTOP);
}

/* Runs the cases in the arguments, as direct callees of main(). */
#define MAIN(...)								\
int main(int argc, char **argv)							\
{										\
	static const struct test_case cases[] = { CASE(stop), __VA_ARGS__, {} };\
										\
	while (*++argv) {							\
		const struct test_case *c = cases;				\
										\
		while (c->name && strcmp(c->name, *argv))			\
			c++;							\
		must(!!c->name, *argv);						\
		c->run();							\
	}									\
	exit(0);								\
}

#endif /* CASES_H */
