// SPDX-License-Identifier: GPL-2.0
/*
 * Code that is made to be slow to read. "costly KIND" probes from a full callchain of frames that
 * seem to return into it, every millisecond. It prints the nanoseconds of the longest probe, and
 * the per cent of the time that they take. "costly" lists the kinds.
 */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cases.h"

#define SIZE (1 << 20)
#define FRAMES 128
/* The probes that use up what the CPU has saved, and those that count. */
#define SAVED_UP 50
#define ROUNDS 200

struct kind {
	const char *name, *code;
	size_t length;
	/* How often the code is repeated before a return, or 0 if none comes. */
	int repeats;
};

#define KIND(name, code, repeats) { name, code, sizeof(code) - 1, repeats }
#define KINDS(name, code)							\
	{ KIND(name, code, 0), KIND(name "-then-return", code, 30),		\
	  KIND(name "-then-late-return", code, 1500) }

#ifdef __x86_64__
#define CALL "\xff\xd0"
#define RETURN "\x5d\xc3"
static const struct kind kinds[][3] = {
	KINDS("nops", "\x90"),
	KINDS("prefixes", "\x66\x66\x66\x66\x66\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00"),
	KINDS("branches", "\x74\x02\x75\x40"),
	KINDS("jumps", "\xeb\x00"),
	KINDS("calls", CALL),
	KINDS("slots", "\x53\x55\x41\x54\x41\x55\x41\x56\x41\x5e\x41\x5d\x41\x5c\x5d\x5b"),
	KINDS("false-returns", "\x74\x04\x48\x89\xc4\xc3"),
};
#else
#define CALL "\x00\x00\x3f\xd6"
#define RETURN "\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6"
static const struct kind kinds[][3] = {
	KINDS("nops", "\x1f\x20\x03\xd5"),
	KINDS("branches", "\x00\x02\x00\x54"),
	KINDS("jumps", "\x01\x00\x00\x14"),
	KINDS("calls", CALL),
	KINDS("slots", "\xf3\x53\xbf\xa9\xf5\x5b\xbf\xa9\xf5\x5b\xc1\xa8\xf3\x53\xc1\xa8"),
	KINDS("false-returns", "\x60\x00\x00\x54\x1f\x00\x00\x91\xc0\x03\x5f\xd6"),
};
#endif

/* Probes with sp at @stack. By its CFI, it returns to the second word there. */
void probe_on(void **stack);

#ifdef __x86_64__
asm(".text; probe_on: .cfi_startproc; xchg %rdi, %rsp; .cfi_def_cfa_offset 16;"
	"mov $4000, %eax; syscall; mov %rdi, %rsp; ret; .cfi_endproc");
#else
asm(".text; probe_on: .cfi_startproc; mov x9, sp; mov sp, x0; .cfi_def_cfa_offset 16;"
	".cfi_offset x30, -8; mov x8, 4000; svc 0; mov sp, x9; ret; .cfi_endproc");
#endif

static char *emit(char *to, const char *code, size_t length)
{
	return (char *)memcpy(to, code, length) + length;
}

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void run(const struct kind *kind)
{
	static _Alignas(16) void *stack[8192];
	char *code = mmap(NULL, (SAVED_UP + ROUNDS + 1) * SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	void **top = stack + 4096;
	char *end = code, *ra;
	long longest = 0, sum = 0, start = 0;

	must(code != MAP_FAILED, "mmap");
	/* A search backwards finds the same. */
	while (end < code + SIZE / 4)
		end = emit(end, kind->code, kind->length);
	end = emit(end, CALL, sizeof(CALL) - 1);
	ra = end;
	for (int i = 1; end < code + SIZE - 64; i++) {
		end = emit(end, kind->code, kind->length);
		if (i == kind->repeats)
			end = emit(end, RETURN, sizeof(RETURN) - 1);
	}

	for (int round = -SAVED_UP; round < ROUNDS; round++) {
		long took;

		/* At a new address, nothing that was read before is of use. */
		code = mremap(code, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, code + SIZE);
		must(code != MAP_FAILED, "mremap");
		ra += SIZE;
		for (int i = 0; i < 2 * FRAMES; i++)
			top[i] = ra;
		usleep(1000);

		took = now();
		if (round == 0)
			start = took;
		probe_on(top);
		took = now() - took;
		longest = took > longest ? took : longest;
		sum += round < 0 ? 0 : took;
	}
	printf("%ld %f\n", longest, 100.0 * sum / (now() - start));
}

int main(int argc, char **argv)
{
	for (size_t i = 0; i < sizeof(kinds) / sizeof(**kinds); i++) {
		const struct kind *kind = &kinds[i / 3][i % 3];

		if (argc < 2)
			puts(kind->name);
		else if (!strcmp(argv[1], kind->name))
			run(kind);
	}
	return 0;
}
