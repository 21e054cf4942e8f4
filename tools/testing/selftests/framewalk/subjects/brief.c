// SPDX-License-Identifier: GPL-2.0
/* Lives just long enough for a library's constructor, a forked child and a thread. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

FRAME void *in_thread(void *unused)
{
	PROBE();
	return NULL;
}

FRAME void in_child(void)
{
	PROBE();
}

int main(void)
{
	pthread_t thread;

	if (!fork()) {
		in_child();
		_exit(0);
	}
	wait(NULL);
	return pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, NULL);
}
