/* SPDX-License-Identifier: GPL-2.0 */
/* A JIT that keeps its code in a memfd. It needs cases.h. */

static inline void write_page(int fd, int number)
{
	off_t at = number * 4096L;
	char *page;

	must(!ftruncate(fd, at + 4096), "ftruncate");
	page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, at);
	must(page != MAP_FAILED, "mmap");
	memset(page, 0xc3, 64);
	munmap(page, 4096);
}

static inline void run_page(int fd, int number)
{
	off_t at = number * 4096L;

	must(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd, at) != MAP_FAILED, "mmap");
}
