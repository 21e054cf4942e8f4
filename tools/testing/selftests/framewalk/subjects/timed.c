// SPDX-License-Identifier: GPL-2.0
/*
 * For the benchmarks: timed OPERATION COUNT prints the nanoseconds that one takes.
 * COUNT is the depth of the stack for "walk", and for "fresh", which changes its
 * mappings before each walk. For the other walks it is the number of mappings,
 * tables or processes that exist meanwhile. "threads" only makes that many, prints
 * an empty line, and ends with its input.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cases.h"
#include "linked.h"
#include "emit.h"

#define ROUNDS 200

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Of several batches the fastest, which no timer tick has disturbed. */
#define TIME(per_batch, operation) do {					\
	long best = __LONG_MAX__;					\
									\
	for (int round = 0; round < ROUNDS; round++) {			\
		long took = now();					\
									\
		for (int i = 0; i < (per_batch); i++)			\
			operation;					\
		took = now() - took;					\
		best = took < best ? took : best;			\
	}								\
	printf("%f\n", (double)best / (per_batch));			\
} while (0)

static void *changing;

/* Two functions with different frames take turns. */
FRAME void pass_on(int depth)
{
	long locals[10];

	asm volatile("" : : "r"(locals) : "memory");
	descend(depth - 1);
	KEEP();
}

FRAME void descend(int depth)
{
	if (depth > 1)
		pass_on(depth - 1);
	else if (changing)
		TIME(20, (mprotect(changing, 4096, PROT_READ), raw_syscall(NR_PROBE, 0, 0, 0)));
	else
		TIME(20, raw_syscall(NR_PROBE, 0, 0, 0));
	KEEP();
}

static void run(char *program)
{
	if (!vfork()) {
		execl(program, program, NULL);
		_exit(1);
	}
	wait(NULL);
}

static void fork_only(void)
{
	if (!fork())
		_exit(0);
	wait(NULL);
}

static void crowd(const char *kind, int library)
{
	off_t start = 0;

	if (!strcmp(kind, "processes") && !fork()) {
		prctl(PR_SET_PDEATHSIG, 9);
		pause();
	} else if (!strcmp(kind, "mappings")) {
		mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE, library, 0);
	} else if (!strcmp(kind, "tables")) {
		int fd = memfd_create("copy", 0);

		sendfile(fd, library, &start, 1 << 20);
		mmap(NULL, 8192, PROT_EXEC, MAP_PRIVATE, fd, 0);
		close(fd);
	}
}

/* The mean, since what framewalk does for the first pages counts too. */
static void jit(int pages)
{
	int fd = memfd_create("jit", 0);
	long took = 0;

	for (int i = 0; i < pages; i++) {
		write_page(fd, i);
		took -= now();
		run_page(fd, i);
		took += now();
	}
	printf("%f\n", (double)took / pages);
}

static void *idle(void *unused)
{
	pause();
	return NULL;
}

/* Two processes take turns, so that their threads are interleaved in the order of their ids. */
static void threads(int count)
{
	int to_child[2], to_parent[2], is_child;
	pthread_attr_t small;
	pthread_t thread;
	char turn;

	must(!pipe(to_child) && !pipe(to_parent), "pipe");
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
	is_child = !fork();
	for (int i = 0; i < count / 2; i++) {
		if (is_child)
			must(read(to_child[0], &turn, 1) == 1, "read");
		must(!pthread_create(&thread, &small, idle, NULL), "pthread_create");
		must(write(is_child ? to_parent[1] : to_child[1], "", 1) == 1, "write");
		if (!is_child)
			must(read(to_parent[0], &turn, 1) == 1, "read");
	}
	if (!is_child)
		must(write(1, "\n", 1) == 1, "write");
	getchar();
	if (!is_child)
		wait(NULL);
}

int main(int argc, char **argv)
{
	int count = argc > 2 ? atoi(argv[2]) : 0, library;

	if (argc < 2)
		return 0;
	library = open(getenv("FIRST"), O_RDONLY);
	if (!strcmp(argv[1], "exec")) {
		TIME(1, run(argv[0]));
	} else if (!strcmp(argv[1], "fork")) {
		TIME(1, fork_only());
	} else if (!strcmp(argv[1], "jit")) {
		jit(count);
	} else if (!strcmp(argv[1], "threads")) {
		threads(count);
	} else if (!strcmp(argv[1], "mmap")) {
		TIME(10, munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, library, 0), 4096));
	} else if (!strcmp(argv[1], "mmap-code")) {
		TIME(10, munmap(mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE, library, 0), 4096));
	} else {
		int is_fresh = !strcmp(argv[1], "fresh");

		if (is_fresh)
			changing = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, library, 0);
		for (int i = 0; i < count; i++)
			crowd(argv[1], library);
		/* main(), two frames of libc and _start are the other four. */
		descend((is_fresh || !strcmp(argv[1], "walk") ? count : 32) - 3);
	}
	return 0;
}
