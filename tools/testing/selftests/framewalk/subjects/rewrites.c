// SPDX-License-Identifier: GPL-2.0
/*
 * A JIT that replaces its code in place, by each of the ways that there are. The two versions
 * differ only in the size of their frames, and the larger keeps a return address into decoy()
 * where the smaller has its own.
 */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "cases.h"
#include "linked.h"

#define SIZE 4096
#define DATA (PROT_READ | PROT_WRITE)
#define CODE (PROT_READ | PROT_EXEC)

typedef void version(void (*next)(void), void *decoy);

#ifdef __x86_64__
#define VERSION(name, frame, slot)						\
	asm(".text; " #name ": sub $" #frame " - 8, %rsp; mov %rsi, " #slot "(%rsp);"	\
	    "call *%rdi; add $" #frame " - 8, %rsp; ret")
#elif defined(__arm__)
#define VERSION(name, frame, slot)						\
	asm(".text; .arm; .p2align 2; " #name ": sub sp, sp, #" #frame ";"		\
	    "str lr, [sp, #" #frame " - 8]; str r1, [sp, #" #slot "]; blx r0;"		\
	    "ldr lr, [sp, #" #frame " - 8]; add sp, sp, #" #frame "; bx lr")
#else
#define VERSION(name, frame, slot)						\
	asm(".text; " #name ": sub sp, sp, " #frame "; str x30, [sp, " #frame " - 8];"	\
	    "str x1, [sp, " #slot "]; blr x0; ldr x30, [sp, " #frame " - 8];"		\
	    "add sp, sp, " #frame "; ret")
#endif

/* arm64's linker loses the offset of a local label that is reached through the GOT. */
asm(".globl small, large, patched");
VERSION(small, 32, 8);
VERSION(large, 64, 24);
asm(".text; .p2align 12; .type patched, %function; patched: .space 4096; .size patched, 4096");

static void *into_decoy;

FRAME void leaf(void)
{
	PROBE();
}

FRAME void note_caller(void)
{
	into_decoy = __builtin_return_address(0);
}

FRAME void decoy(void)
{
	note_caller();
	KEEP();
}

/* Writes each version at @to and runs it twice at @from. With @protects, the page is never both. */
FRAME void run(char *to, char *from, int protects)
{
	decoy();
	for (int i = 0; i < 4; i++) {
		if (i % 2 == 0) {
			must(!protects || !mprotect(to, SIZE, DATA), "mprotect");
			memcpy(to, i ? large : small, 64);
			must(!protects || !mprotect(to, SIZE, CODE), "mprotect");
			__builtin___clear_cache(from, from + 64);
		}
		((version *)from)(leaf, into_decoy);
	}
}

static char *map(int protection, int flags, int fd)
{
	char *page = mmap(NULL, SIZE, protection, flags, fd, 0);

	must(page != MAP_FAILED, "mmap");
	return page;
}

FRAME void writable(void)
{
	char *page = map(DATA | CODE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	run(page, page, 0);
	KEEP();
}

FRAME void protected(void)
{
	char *page = map(DATA, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	run(page, page, 1);
	KEEP();
}

FRAME void aliased(void)
{
	int fd = memfd_create("jit", 0);

	must(!ftruncate(fd, SIZE), "ftruncate");
	run(map(DATA, MAP_SHARED, fd), map(CODE, MAP_PRIVATE, fd), 0);
	KEEP();
}

FRAME void own_text(void)
{
	run(patched, patched, 1);
	KEEP();
}

FRAME void own_writable_text(void)
{
	must(!mprotect(patched, SIZE, DATA | CODE), "mprotect");
	run(patched, patched, 0);
	KEEP();
}

MAIN(CASE(writable), CASE(protected), CASE(aliased), CASE(own_text), CASE(own_writable_text))
