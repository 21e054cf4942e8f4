/* SPDX-License-Identifier: GPL-2.0 */
/* How a subject has its stack sampled, and keeps its frames as they are written. */
#ifndef PROBE_H
#define PROBE_H

/* No ABI has this system call. The tests take a sample when it is made. */
#define NR_PROBE 4000

#if defined(__x86_64__)
#define NR_READ 0
#define raw_syscall(nr, a, b, c) ({						\
	long ax = nr;								\
										\
	asm volatile("syscall" : "+a"(ax) : "D"(a), "S"(b), "d"(c)		\
		     : "rcx", "r11", "memory");					\
})
#elif defined(__i386__)
#define NR_READ 3
#define raw_syscall(nr, a, b, c) ({						\
	long ax = nr;								\
										\
	asm volatile("int $0x80" : "+a"(ax) : "b"(a), "c"(b), "d"(c) : "memory");	\
})
#elif defined(__aarch64__)
#define NR_READ 63
#define raw_syscall(nr, a, b, c) ({						\
	register long x8 asm("x8") = nr, x0 asm("x0") = a;			\
	register long x1 asm("x1") = (long)(b), x2 asm("x2") = c;		\
										\
	asm volatile("svc #0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");	\
})
#else
#define NR_READ 3
#define raw_syscall(nr, a, b, c) ({						\
	register long r7 asm("r7") = nr, r0 asm("r0") = a;			\
	register long r1 asm("r1") = (long)(b), r2 asm("r2") = c;		\
										\
	asm volatile("svc #0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2) : "memory");	\
})
#endif

/* Waits for the test, which reads our mappings meanwhile. */
#define WAIT() do {								\
	static char answer;							\
										\
	raw_syscall(NR_READ, 0, &answer, 1);					\
} while (0)

/* Has the stack sampled from right here. */
#define PROBE() do {								\
	raw_syscall(NR_PROBE, 0, 0, 0);						\
	WAIT();									\
} while (0)

#define ATTRIBUTES(...) __attribute__((__VA_ARGS__))

/* A function that keeps its name and its frame. */
#ifdef __clang__
#define FRAME ATTRIBUTES(noinline, used)
#else
#define FRAME ATTRIBUTES(noipa, used)
#endif

/* Follows a call that must not become a jump. */
#define KEEP() ({ asm volatile("" ::: "memory"); })

/* Keeps an object on the stack. */
#define USE(pointer) ({ asm volatile("" : : "r"(pointer) : "memory"); })

#endif /* PROBE_H */
