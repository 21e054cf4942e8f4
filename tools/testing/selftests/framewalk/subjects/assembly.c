// SPDX-License-Identifier: GPL-2.0
/* Drives the frames of asm-*.S. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cases.h"
#include "linked.h"

FRAME void leaf(void)
{
	PROBE();
}

#define THROUGH(name, call)	\
FRAME void name(void)		\
{				\
	call;			\
	KEEP();			\
}

THROUGH(registers, cfa_in_registers(leaf))
THROUGH(return_address, ra_in_register(leaf))
THROUGH(indexed, indexed_cfa(leaf))
THROUGH(masked, over_masked_save(leaf))
THROUGH(unsupported, irreducible(leaf))

FRAME void bare(void)
{
	bare_leaf(leaf);
	WAIT();
}

FRAME void no_evidence(void)
{
	bare_frame(leaf);
	WAIT();
}

FRAME void other_stacks(void)
{
	static _Alignas(16) char below[8192];
	_Alignas(16) char above[8192];

	on_other_stack(leaf, below + sizeof(below));
	on_other_stack(leaf, above + sizeof(above));
	KEEP();
}

/* Return addresses in the kernel, among perf's markers, on the stack and in the heap. */
FRAME void forged(void)
{
	char *heap = malloc(1);

	forged_return(leaf, sizeof(long) == 8 ? -0x7f000000L : -0x3f000000L);
	forged_return(leaf, (unsigned long)PERF_CONTEXT_KERNEL);
	forged_return(leaf, (unsigned long)&heap);
	forged_return(leaf, (unsigned long)heap);
	free(heap);
}

FRAME void sample_only(void)
{
	raw_syscall(NR_PROBE, 0, 0, 0);
}

/* For each offset on the input: maps the file "damaged", and seems to be called from there. */
FRAME void inside_files(void)
{
	unsigned long offset;
	char *file = NULL;

	while (scanf("%lu", &offset) == 1) {
		int fd = open("damaged", O_RDONLY);

		file = mmap(file, 1 << 20, PROT_READ | PROT_EXEC,
			    MAP_PRIVATE | (file ? MAP_FIXED : 0), fd, 0);
		must(file != MAP_FAILED && !close(fd), "damaged");
		forged_return(sample_only, (unsigned long)file + offset);
		must(write(1, "\n", 1) == 1, "write");
	}
}

MAIN(CASE(registers), CASE(return_address), CASE(indexed), CASE(masked), CASE(unsupported),
	CASE(bare), CASE(no_evidence), CASE(other_stacks), CASE(forged), CASE(inside_files))
