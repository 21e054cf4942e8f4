// SPDX-License-Identifier: GPL-2.0
/* Frames that are hard to unwind, as far as C can make them. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "cases.h"
#include "linked.h"

#define STACK_SIZE (64 << 10)
FRAME void leaf(void)
{
	PROBE();
}

FRAME void with_alloca(int size)
{
	_Alignas(256) char aligned[64];

	USE(__builtin_alloca(size));
	USE(aligned);
	leaf();
	KEEP();
}

FRAME void realigned(void)
{
	_Alignas(128) char aligned[64];

	USE(aligned);
	with_alloca(100);
	KEEP();
}

FRAME void megabytes(void)
{
	char big[5 << 20];

	USE(big);
	leaf();
	KEEP();
}

static jmp_buf escape;

_Noreturn FRAME void never_returns(void)
{
	PROBE();
	longjmp(escape, 1);
}

FRAME void ends_in_call(void)
{
	never_returns();
}

FRAME void jumps(void)
{
	if (!setjmp(escape))
		ends_in_call();
	leaf();
	KEEP();
}

FRAME void vforks(void)
{
	if (!vfork()) {
		leaf();
		_exit(0);
	}
	wait(NULL);
	leaf();
	KEEP();
}

FRAME void recurse(int depth)
{
	if (depth)
		recurse(depth - 1);
	else
		PROBE();
	KEEP();
}

FRAME void deep(void)
{
	recurse(atoi(getenv("DEPTH")));
	KEEP();
}

FRAME int compare(const void *a, const void *b)
{
	PROBE();
	return 0;
}

FRAME void through_libc(void)
{
	int pair[2] = {};

	qsort(pair, 2, sizeof(int), compare);
	KEEP();
}

FRAME void lazy_binding(void)
{
#ifdef LAZY
	call_lazily();
#endif
	KEEP();
}

static void handle(int number, void (*handler)(int), int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	must(!sigaction(number, &action, NULL), "sigaction");
}

/* The signal arrives in this very frame. */
FRAME void interrupted(int number)
{
	long pid = getpid();

	raw_syscall(SYS_kill, pid, number, 0);
	KEEP();
}

FRAME void handler(int number)
{
	leaf();
	KEEP();
}

FRAME void first_handler(int number)
{
	interrupted(SIGUSR2);
	KEEP();
}

/* On 32-bit machines, SA_SIGINFO chooses the other layout. */
FRAME void nested_signals(void)
{
	handle(SIGUSR1, first_handler, 0);
	handle(SIGUSR2, handler, SA_SIGINFO);
	interrupted(SIGUSR1);
	KEEP();
}

FRAME void on_stack(void *memory)
{
	stack_t stack = { .ss_sp = memory, .ss_size = STACK_SIZE };

	must(!sigaltstack(&stack, NULL), "sigaltstack");
	handle(SIGUSR1, handler, SA_ONSTACK);
	interrupted(SIGUSR1);
	stack.ss_flags = SS_DISABLE;
	sigaltstack(&stack, NULL);
}

FRAME void stack_above(void)
{
	char memory[STACK_SIZE];

	on_stack(memory);
	KEEP();
}

FRAME void stack_below(void)
{
	static char memory[STACK_SIZE];

	on_stack(memory);
	KEEP();
}

FRAME void escaping_handler(int number)
{
	never_returns();
}

/* Its first instruction is a store through its argument. */
FRAME void faults_at_once(char *pointer, char value)
{
	*pointer = value;
}

FRAME void first_instruction(void)
{
	char *nowhere = NULL;
	char value = 0;

	asm volatile("" : "+r"(nowhere), "+r"(value));
	handle(SIGSEGV, escaping_handler, SA_NODEFER);
	if (!setjmp(escape))
		faults_at_once(nowhere, value);
	KEEP();
}

/* On 32-bit ARM, the C library makes a system call for the other. */
#ifdef __arm__
#define ASK_CLOCK clock_gettime
#else
#define ASK_CLOCK clock_getres
#endif

/* The vDSO stores its result, and so faults inside itself. */
FRAME void in_vdso(void)
{
	handle(SIGSEGV, escaping_handler, SA_NODEFER);
	if (!setjmp(escape))
		ASK_CLOCK(CLOCK_MONOTONIC_COARSE, (struct timespec *)8);
	KEEP();
}

/* On i386, libc enters the kernel through the vDSO. */
FRAME void libc_syscall(void)
{
	syscall(NR_PROBE);
	WAIT();
}

FRAME void fiber_entry(void)
{
	leaf();
	KEEP();
}

FRAME void fiber(void)
{
#ifdef __GLIBC__
	static _Alignas(16) char memory[STACK_SIZE];
	ucontext_t home, away;

	/* It keeps this frame's registers, which must lead nowhere. */
	USE(__builtin_frame_address(0));
	getcontext(&away);
	away.uc_stack = (stack_t){ .ss_sp = memory, .ss_size = STACK_SIZE };
	away.uc_link = &home;
	makecontext(&away, fiber_entry, 0);
	swapcontext(&home, &away);
#endif
}

/* Generated code with a frame record and no rule. It calls its argument. */
FRAME void jit_stub(void)
{
#if defined(__x86_64__)
	static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd7\xc9\xc3";
#elif defined(__i386__)
	static const char code[] = "\x55\x89\xe5\x83\xec\x18\xff\x55\x08\xc9\xc3";
#elif defined(__aarch64__)
	static const int code[] = { 0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0 };
#else
	static const int code[] = { 0xe92d4800, 0xe1a0b00d, 0xe12fff30, 0xe8bd8800 };
#endif
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(page, code, sizeof(code));
	__builtin___clear_cache(page, page + sizeof(code));
	((void (*)(void (*)(void)))page)(leaf);
	KEEP();
}

MAIN(CASE(realigned), CASE(megabytes), CASE(jumps), CASE(vforks), CASE(deep), CASE(through_libc),
	CASE(lazy_binding), CASE(nested_signals), CASE(stack_above), CASE(stack_below),
	CASE(first_instruction), CASE(in_vdso), CASE(libc_syscall), CASE(fiber), CASE(jit_stub))
