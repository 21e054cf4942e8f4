// SPDX-License-Identifier: GPL-2.0
/*
 * A JIT that registers the rules for its own code, with the ioctls.
 *
 *	cc -O2 -Iinclude/uapi -o jit this-file.c
 *	perf record -g -- framewalk run -- ./jit
 *
 * The generated function has no frame pointer, so only its rules lead from
 * work() back to main().
 */
#include <err.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/framewalk.h>

#ifdef __x86_64__
/* sub $24, %rsp; call *%rdi; add $24, %rsp; ret */
static const uint8_t code[] = { 0x48, 0x83, 0xec, 24, 0xff, 0xd7, 0x48, 0x83, 0xc4, 24, 0xc3 };
#define RA_COLUMN	"\x10"
/* The CFA is rsp + 8, and the return address is at CFA - 8. */
#define AT_ENTRY	"\x0c\x07\x08\x90\x01"
/* After 4 bytes the CFA is rsp + 32, and after 6 more rsp + 8. */
#define IN_BODY		"\x44\x0e\x20\x46\x0e\x08"
#elif defined(__arm__)
/* str lr, [sp, #-32]!; blx r0; ldr lr, [sp], #32; bx lr */
static const uint32_t code[] = { 0xe52de020, 0xe12fff30, 0xe49de020, 0xe12fff1e };
#define RA_COLUMN	"\x0e"
/* The CFA is sp. */
#define AT_ENTRY	"\x0c\x0d\x00"
/* After 4 bytes it is sp + 32, with lr at CFA - 32, and after 8 more as before. */
#define IN_BODY		"\x44\x0e\x20\x8e\x04\x48\x0e\x00\xce"
#else
/* str x30, [sp, #-32]!; blr x0; ldr x30, [sp], #32; ret */
static const uint32_t code[] = { 0xf81e0ffe, 0xd63f0000, 0xf84207fe, 0xd65f03c0 };
#define RA_COLUMN	"\x1e"
/* The CFA is sp. */
#define AT_ENTRY	"\x0c\x1f\x00"
/* After 4 bytes it is sp + 32, with x30 at CFA - 32, and after 8 more as before. */
#define IN_BODY		"\x44\x0e\x20\x9e\x04\x48\x0e\x00\xde"
#endif

/* One CIE and one FDE, with absolute addresses. A zero byte is DW_CFA_nop. */
struct eh_frame {
	uint32_t cie_length, cie_id;
	uint8_t cie[16];
	uint32_t fde_length, to_cie;
	uintptr_t start, size;
	uint8_t instructions[16];
};

static void work(void)
{
	for (long i = 0; i < 300000000; i++)
		asm volatile("");
}

int main(void)
{
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct eh_frame eh_frame = {
		.cie_length = 20,
		/* Version 1, no augmentation, code factor 1, data factor -8 */
		.cie = "\x01\x00\x01\x78" RA_COLUMN AT_ENTRY,
		.fde_length = sizeof(eh_frame) - offsetof(struct eh_frame, to_cie),
		.to_cie = offsetof(struct eh_frame, to_cie),
		.start = (uintptr_t)page,
		.size = sizeof(code),
		.instructions = IN_BODY,
	};
	struct framewalk_set_sections set = {
		.pidfd = FRAMEWALK_SELF,
		.start = (uintptr_t)page,
		.end = (uintptr_t)page + sizeof(code),
		.sections[FRAMEWALK_SECTION_EH_FRAME] = {
			.address = (uintptr_t)&eh_frame,
			.length = sizeof(eh_frame),
			.bytes = (uintptr_t)&eh_frame,
		},
	};
	struct framewalk_clear_sections clear = { FRAMEWALK_SELF, 0, set.start, set.end };
	int device = open("/dev/framewalk", O_RDONLY | O_CLOEXEC);

	if (device < 0 || page == MAP_FAILED)
		err(1, "/dev/framewalk or mmap");
	memcpy(page, code, sizeof(code));
	__builtin___clear_cache(page, page + sizeof(code));
	if (mprotect(page, 4096, PROT_READ | PROT_EXEC))
		err(1, "mprotect");

	if (ioctl(device, FRAMEWALK_SET_SECTIONS, &set))
		err(1, "SET_SECTIONS");

	((void (*)(void (*)(void)))page)(work);

	/* Rules for anonymous memory stay until they are cleared or replaced. */
	if (ioctl(device, FRAMEWALK_CLEAR_SECTIONS, &clear))
		err(1, "CLEAR_SECTIONS");
	return 0;
}
