/* SPDX-License-Identifier: GPL-2.0 */
/* Code for a subject to copy and run, as a JIT would. */

/* Counts its argument down, in a frame with a frame pointer. */
#ifdef __x86_64__
static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xcf, 0x75, 0xfc, 0x5d, 0xc3 };
#elif defined(__aarch64__)
static const unsigned int code[] = { 0xa9bf7bfd, 0x910003fd, 0x71000400, 0x54ffffe1, 0xa8c17bfd,
				     0xd65f03c0 };
#else
static const unsigned int code[] = { 0xe2500001, 0x1afffffd, 0xe12fff1e };
#endif
