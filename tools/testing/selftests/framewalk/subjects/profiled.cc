// SPDX-License-Identifier: GPL-2.0
/*
 * Spends its time in known places. Each argument is a step, and a number of milliseconds:
 * first=N and second=N spin in two functions, jit=N in generated code, and nap=N sleeps.
 * name=TEXT names the generated code, and load=FILE maps a library and probes twice.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "countdown.h"
#include "probe.h"

static long milliseconds()
{
	timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

namespace shop {

__attribute__((always_inline)) inline void count()
{
	for (long i = 0; i < 1000000; i++)
		KEEP();
}

/* A leaf with no frame, whose caller is in the link register on arm64. */
template <int Number> FRAME void leaf()
{
	count();
}

template <int Number> FRAME void work(long length)
{
	for (long end = milliseconds() + length; milliseconds() < end;)
		leaf<Number>();
}

} // namespace shop

extern "C" FRAME void nap(long length)
{
	usleep(length * 1000);
	KEEP();
}

extern "C" FRAME void jit(long length, const char *name)
{
	char path[64], *start = (char *)mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
					     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(start, code, sizeof(code));
	__builtin___clear_cache(start, start + sizeof(code));
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");

	fprintf(map, "%lx %zx %s\n", (unsigned long)start, sizeof(code), name);
	fclose(map);
	for (long end = milliseconds() + length; milliseconds() < end;)
		((void (*)(int))start)(1000000);
}

extern "C" FRAME void load(const char *path)
{
	auto outer = (long (*)(long))dlsym(dlopen(path, RTLD_NOW), "outer");

	outer(0);
	outer(0);
	KEEP();
}

int main(int, char **argv)
{
	const char *name = "generated";

	while (char *step = *++argv) {
		char *value = strchr(step, '=');

		*value++ = 0;
		if (!strcmp(step, "first"))
			shop::work<1>(atol(value));
		else if (!strcmp(step, "second"))
			shop::work<2>(atol(value));
		else if (!strcmp(step, "nap"))
			nap(atol(value));
		else if (!strcmp(step, "jit"))
			jit(atol(value), name);
		else if (!strcmp(step, "load"))
			load(value);
		else
			name = value;
	}
	return 0;
}
