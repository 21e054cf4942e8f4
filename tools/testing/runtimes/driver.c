// SPDX-License-Identifier: GPL-2.0
/*
 * Repeats a workload until SIGUSR1, and then returns through all of its frames. With an argument,
 * it prints a line after every hundred pieces.
 */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

static sig_atomic_t done;

static void finish(int number)
{
	__atomic_store_n(&done, number, __ATOMIC_RELAXED);
}

void require(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "failed: %s\n", what);
	exit(1);
}

int main(int argc, char **argv)
{
	signal(SIGUSR1, finish);
	set_up();
	for (int i = 0; i < 10; i++)
		work();
	puts("ready");
	fflush(stdout);
	for (unsigned int i = 0; !__atomic_load_n(&done, __ATOMIC_RELAXED); i++) {
		work();
		if (argc > 1 && i % 100 == 0) {
			puts(argv[1]);
			fflush(stdout);
		}
	}
	return 0;
}
