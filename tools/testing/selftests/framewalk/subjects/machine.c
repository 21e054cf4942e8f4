// SPDX-License-Identifier: GPL-2.0
/* Programs whose stacks the kernel makes hard to read. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"

/* More than two pages of any size. */
#define FAR (160 << 10)

static atomic_int released;
/* A protection key that forbids all access, or -1. */
static int key = -1;

FRAME void leaf(void)
{
	PROBE();
}

static long faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt;
}

FRAME void spin(void)
{
	PROBE();
	while (!released)
		;
}

/* It fails unless the top of its frame has been hidden meanwhile, and still is. */
FRAME void far_frame(void)
{
	char locals[FAR];
	long before;

	locals[FAR - 1] = 0;
	USE(locals);
	faults();
	/* Linux 6.1 hides no page that is still on its way to the LRU lists. This drains them. */
	munmap(mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
	spin();
	before = faults();
	locals[FAR - 1] = 1;
	USE(locals);
	must(faults() > before, "no page was hidden");
}

FRAME void *spinner(void *unused)
{
	far_frame();
	KEEP();
	return NULL;
}

static void release(int signal)
{
	released = 1;
}

/* NUMA balancing leaves the local pages of a process with one thread alone. */
FRAME void idle_outer_frames(void)
{
	pthread_t thread;

	/* Before Linux 6.7, both ends of the thread's frame could be in one huge page. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	signal(SIGUSR1, release);
	pthread_create(&thread, NULL, spinner, NULL);
	pthread_join(thread, NULL);
}

/* It splits a mapping into hundreds and joins them, so that the kernel's tree grows and shrinks. */
FRAME void remaps(void)
{
	long page = getpagesize(), pages = 600;
	char *start = mmap(NULL, pages * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	PROBE();
	for (;;) {
		for (long i = 0; i < pages; i += 2)
			mprotect(start + i * page, page, PROT_READ);
		mmap(start, pages * page, PROT_NONE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	}
}

/* Probes before and after two pages of the stack are forbidden, by the key or by PROT_NONE. */
FRAME void forbid(char *start, long page)
{
	leaf();
	must(!pkey_mprotect(start, 2 * page, key < 0 ? PROT_NONE : PROT_READ | PROT_WRITE, key),
	     "pkey_mprotect");
	leaf();
	pkey_mprotect(start, 2 * page, PROT_READ | PROT_WRITE, key < 0 ? -1 : 0);
	KEEP();
}

FRAME void *survivor(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	leaf();
	leaf();
	exit(0);
}

FRAME void main_thread_ends(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, survivor, (void *)pthread_self());
	syscall(SYS_exit, 0);
}

FRAME void below_guard(char *start, long page)
{
	char locals[FAR];

	USE(locals);
	forbid(start, page);
	KEEP();
}

FRAME void within_guard(void)
{
	long page = getpagesize();

	below_guard((char *)(((long)__builtin_dwarf_cfa() - 256) & -page), page);
	KEEP();
}

FRAME void guarded(void)
{
	char locals[FAR];

	USE(locals);
	within_guard();
	KEEP();
}

FRAME void with_key(void)
{
	key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
	must(key >= 0, "pkey_alloc");
}

FRAME void *high_thread(void *unused)
{
	leaf();
	KEEP();
	return NULL;
}

/* Only a hint gets memory from the top of the address space, which five levels put above 2^48. */
FRAME void high_stack(void)
{
	void *hint = (void *)(1UL << (sizeof(long) == 8 ? 51 : 31));
	void *stack = mmap(hint, 2 * FAR, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	must(!pthread_attr_setstack(&attributes, stack, 2 * FAR), "pthread_attr_setstack");
	pthread_create(&thread, &attributes, high_thread, NULL);
	pthread_join(thread, NULL);
}

/* Three paths to a system call, so that the registers of one lead into the frames of the next. */
#define PATH(name, bytes)							\
FRAME void name##_inner(void)							\
{										\
	char locals[bytes];							\
										\
	USE(locals);								\
	raw_syscall(SYS_getppid, 0, 0, 0);					\
}										\
FRAME void name##_outer(void)							\
{										\
	name##_inner();								\
	KEEP();									\
}

PATH(a, 16)
PATH(b, 16)
PATH(c, 400)

FRAME void system_calls(void)
{
	PROBE();
	for (;;) {
		a_outer();
		b_outer();
		c_outer();
	}
}

#ifdef __x86_64__
/* For one probe, its return address is in an executable mapping of the firmware's ROM. */
FRAME void returns_to_device(void)
{
	char *rom = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, open("/dev/mem", O_RDONLY),
			 0xf0000);
	void **slot = (void **)__builtin_frame_address(0) + 1, *real = *slot;

	must(rom != MAP_FAILED, "/dev/mem");
	*slot = rom + 16;
	USE(slot);
	leaf();
	*slot = real;
	USE(slot);
}

#define ARCH_CASES CASE(returns_to_device),
#elif defined(__aarch64__)
#define GRANULE		16
#define TAG(tag)	((unsigned long)(tag) << 56)

static inline void set_tag(unsigned long address)
{
	asm volatile(".arch armv8.5-a+memtag\n\tstg %0, [%0]" : : "r"(address) : "memory");
}

/* Probes before and after its own return address gets another tag than the stack pointer has. */
FRAME void retag(void)
{
	unsigned long record = (unsigned long)__builtin_frame_address(0);

	must(record >> 56, "the stack pointer has no tag");
	leaf();
	set_tag(record ^ TAG(1));
	leaf();
	set_tag(record);
}

FRAME void *tagged_thread(void *unused)
{
	retag();
	KEEP();
	return NULL;
}

/* Two threads whose stack has a tag. The first has synchronous checks, and the second has not. */
FRAME void tagged_stack(void)
{
	char *stack = mmap(NULL, 2 * FAR, PROT_READ | PROT_WRITE | PROT_MTE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	static const long checks[] = { PR_MTE_TCF_SYNC, PR_MTE_TCF_ASYNC };
	pthread_attr_t attributes;
	pthread_t thread;

	must(stack != MAP_FAILED, "mmap");
	stack += TAG(6);
	for (long at = 0; at < 2 * FAR; at += GRANULE)
		set_tag((unsigned long)stack + at);
	pthread_attr_init(&attributes);
	must(!pthread_attr_setstack(&attributes, stack, 2 * FAR), "pthread_attr_setstack");
	for (int i = 0; i < 2; i++) {
		must(!prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE | checks[i], 0, 0, 0),
		     "prctl");
		pthread_create(&thread, &attributes, tagged_thread, NULL);
		pthread_join(thread, NULL);
	}
}

#define ARCH_CASES CASE(tagged_stack),
#else
#define ARCH_CASES
#endif

MAIN(ARCH_CASES CASE(idle_outer_frames), CASE(guarded), CASE(main_thread_ends), CASE(system_calls),
	CASE(with_key), CASE(high_stack), CASE(remaps))
