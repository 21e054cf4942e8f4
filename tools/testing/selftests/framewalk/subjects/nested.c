// SPDX-License-Identifier: GPL-2.0
/*
 * nested MILLISECONDS DEPTH...: spins for that long at each depth of a recursion.
 * With the depth "thread", the main thread ends, and another one spins.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "probe.h"

static long milliseconds;

FRAME void spin(void)
{
	for (long i = 0; i < 1000000; i++)
		KEEP();
}

FRAME void recurse(long depth)
{
	if (depth > 1) {
		recurse(depth - 1);
	} else {
		clock_t start = clock();

		while ((clock() - start) / (CLOCKS_PER_SEC / 1000) < milliseconds)
			spin();
	}
	KEEP();
}

FRAME void *survivor(void *unused)
{
	recurse(1);
	KEEP();
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	milliseconds = atol(argv[1]);
	for (int i = 2; i < argc; i++) {
		if (!strcmp(argv[i], "thread")) {
			pthread_create(&thread, NULL, survivor, NULL);
			pthread_exit(NULL);
		}
		recurse(atol(argv[i]));
	}
	return 0;
}
