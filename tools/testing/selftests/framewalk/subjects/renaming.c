// SPDX-License-Identifier: GPL-2.0
/*
 * Runs code whose name is hard to come by. Its first argument says how:
 * reuse: generates two functions at one address, one after the other.
 * fork: generates one, and has a child run it.
 * unlink FILE: loads a library, deletes it and calls it.
 * memfd FILE: calls a copy of a library that has no path.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "countdown.h"
#include "probe.h"

static char *generated;

static void generate(const char *name)
{
	char path[64];
	FILE *map;

	if (!generated)
		generated = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(generated, code, sizeof(code));
	__builtin___clear_cache(generated, generated + sizeof(code));
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	map = fopen(path, "a");
	fprintf(map, "%lx %zx %s\n", (unsigned long)generated, sizeof(code), name);
	fclose(map);
}

static inline ATTRIBUTES(always_inline) void run_generated(void)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 5; clock() < end;)
		((void (*)(int))generated)(1000000);
}

FRAME void before(void)
{
	run_generated();
}

FRAME void after(void)
{
	run_generated();
}

FRAME void call_library(const char *path)
{
	void (*function)(void);

	function = dlsym(dlopen(path, RTLD_NOW), "in_library");
	unlink(path);
	function();
	function();
	KEEP();
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "unlink")) {
		call_library(argv[2]);
	} else if (!strcmp(argv[1], "memfd")) {
		int copy = syscall(SYS_memfd_create, "library", 0);
		char path[64];

		sendfile(copy, open(argv[2], O_RDONLY), NULL, 1 << 30);
		snprintf(path, sizeof(path), "/proc/self/fd/%d", copy);
		call_library(path);
	} else {
		generate("older");
		if (!strcmp(argv[1], "fork") && fork())
			return wait(NULL) < 0;
		before();
		if (!strcmp(argv[1], "reuse")) {
			generate("newer");
			after();
		}
	}
	return 0;
}
