// SPDX-License-Identifier: GPL-2.0
/* A JIT whose code is copies of templates, and runtimes that start fibers. */
#include <sys/mman.h>
#include <unistd.h>

#include "cases.h"
#include "linked.h"
#include "templates.h"

#define SIZE 8192
#define DATA (PROT_READ | PROT_WRITE)
#define CODE (PROT_READ | PROT_EXEC)

/* Calls the first of a list of functions, which calls the second. */
#define RUN(list) ({ ((void (*)(void **))(list)[0])((list) + 1); KEEP(); })

static char *map(void)
{
	char *memory = mmap(NULL, SIZE, DATA, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(memory != MAP_FAILED, "mmap");
	return memory;
}

static void *generate(const char *template, size_t size)
{
	char *code = memcpy(map(), template, size);

	must(!mprotect(code, SIZE, CODE), "mprotect");
	__builtin___clear_cache(code, code + size);
	return code;
}

FRAME void leaf(void)
{
	USE(__builtin_frame_address(0));
	PROBE();
}

FRAME void loses_record(void)
{
	void *record = generate(with_record, 64);
	void *list[] = { record, record, record, leaf };

	for (int i = 0; i < 104; i++) {
		if (i == 100)
			list[1] = generate(without_record, 64);
		RUN(list);
	}
}

static void *compiled;

FRAME void compile(void)
{
	must(!mprotect(compiled, SIZE, DATA), "mprotect");
	leaf();
	must(!mprotect(compiled, SIZE, CODE), "mprotect");
}

FRAME void made_writable(void)
{
	void *list[] = { generate(calls_early, 64), compile };

	compiled = list[0];
	RUN(list);
	RUN(list);
}

FRAME void into_data(void)
{
	char *data = memcpy(map(), a_call, 8);

	forged_return(leaf, (unsigned long)data + 64);
	forged_return(leaf, (unsigned long)data + 8);
	KEEP();
}

FRAME void costly(void)
{
	void *list[17] = { [16] = leaf };

	for (int i = 0; i < 16; i++)
		list[i] = generate(long_way_out, a_call - long_way_out);
	for (int i = 0; i < 200; i++)
		RUN(list);
}

FRAME void on_fiber(void)
{
	leaf();
	_exit(0);
}

/* The stack is full of return addresses that are not the fiber's. */
static void run_fiber(void *return_address)
{
	static void *stack[4096] ATTRIBUTES(aligned(16));

	for (int i = 0; i < 4096; i++)
		stack[i] = __builtin_return_address(0);
	start_fiber(on_fiber, stack + 4000, return_address);
}

FRAME void fiber_with_exit(void)
{
	run_fiber(exit_of_fiber);
}

FRAME void fiber_with_null(void)
{
	run_fiber(NULL);
}

MAIN(CASE(loses_record), CASE(made_writable), CASE(into_data), CASE(costly),
	CASE(fiber_with_exit), CASE(fiber_with_null))
