// SPDX-License-Identifier: GPL-2.0
/* The ways in which code comes and goes. The libraries are $FIRST and $SECOND, from plugin.c. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"
#include "linked.h"
#include "emit.h"

#define SIZE (256 << 10)
#define CODE (PROT_READ | PROT_EXEC)

typedef void plugin_t(void (*next)(void));

static char *image;

FRAME void leaf(void)
{
	PROBE();
}

/* Calls the library at @image, whose entry point is its function. */
FRAME void call(void)
{
	((plugin_t *)(image + ((ElfW(Ehdr) *)image)->e_entry))(leaf);
	KEEP();
}

static int open_library(const char *variable, int flags)
{
	int fd = open(getenv(variable), flags);

	must(fd >= 0, variable);
	return fd;
}

static void copy_library(int to, const char *variable)
{
	must(sendfile(to, open_library(variable, O_RDONLY), NULL, SIZE) > 0, "sendfile");
}

/* Maps a library where the last one was, and keeps no descriptor. */
static void map(int fd, int prot, off_t offset)
{
	image = mmap(image, SIZE, prot, MAP_PRIVATE | (image ? MAP_FIXED : 0), fd, offset);
	must(image != MAP_FAILED, "mmap");
	close(fd);
}

FRAME void first(void)
{
	map(open_library("FIRST", O_RDONLY), CODE, 0);
}

FRAME void second(void)
{
	map(open_library("SECOND", O_RDONLY), CODE, 0);
}

FRAME void moved(void)
{
	void *place = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	image = mremap(image, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place);
	must(image != MAP_FAILED, "mremap");
}

FRAME void protected(void)
{
	map(open_library("FIRST", O_RDONLY), PROT_READ, 0);
	must(!mprotect(image, SIZE, CODE), "mprotect");
}

/* $FIRST gets the contents of $SECOND, and keeps its inode and its size. */
FRAME void rewritten(void)
{
	int fd = open_library("FIRST", O_WRONLY);

	copy_library(fd, "SECOND");
	close(fd);
	first();
}

/* $FIRST is destroyed, and a new file is likely to get its inode's memory. */
FRAME void replaced(void)
{
	must(mmap(image, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == image,
	     "mmap");
	unlink(getenv("FIRST"));
	usleep(200000);
	close(creat(getenv("FIRST"), 0755));
	rewritten();
}

FRAME void deleted(void)
{
	int fd = open_library("FIRST", O_RDONLY);

	unlink(getenv("FIRST"));
	map(fd, CODE, 0);
}

FRAME void in_memfd(void)
{
	int fd = memfd_create("plugin", 0);

	copy_library(fd, "FIRST");
	map(fd, CODE, 0);
}

/*
 * Both libraries are in one file, the second past 4 GiB. As by a loader, the
 * header is not mapped executable.
 */
FRAME void in_archive(void)
{
	const off_t places[] = { SIZE, (1LL << 32) + SIZE };
	int fd = memfd_create("archive", 0);

	for (int i = 0; i < 2; i++) {
		lseek(fd, places[i], SEEK_SET);
		copy_library(fd, i ? "SECOND" : "FIRST");
	}
	for (int i = 0; i < 2; i++) {
		map(dup(fd), PROT_READ, places[i]);
		must(!mprotect(image + (((ElfW(Ehdr) *)image)->e_entry & -4096), 4096, CODE),
		     "mprotect");
		call();
	}
	KEEP();
}

FRAME void dlopened(void)
{
	plugin_t *last = NULL;

	for (int i = 0; i < 2; i++) {
		void *library = dlopen(getenv(i ? "SECOND" : "FIRST"), RTLD_NOW);
		plugin_t *plugin = dlsym(library, "plugin");

		must(library && plugin && (!last || plugin == last), "dlopen at the same address");
		plugin(leaf);
		dlclose(library);
		last = plugin;
	}
}

FRAME void forked(void)
{
	if (!fork()) {
		call();
		_exit(0);
	}
	wait(NULL);
}

FRAME void *thread_entry(void *unused)
{
	call();
	return NULL;
}

FRAME void threaded(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, thread_entry, NULL);
	pthread_join(thread, NULL);
}

/* Becomes $PROGRAM, with the argument $ARGUMENT. */
FRAME void executes(void)
{
	char *program = getenv("PROGRAM");

	must(!execl(program, program, getenv("ARGUMENT"), NULL), "execl");
}

/* Copies this program's code to anonymous memory at the same address. */
FRAME void huge_text(void)
{
	char *start = (char *)((long)_init & -4096);
	size_t size = (etext - start + 4095) & -4096;
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(copy, size, MADV_HUGEPAGE);
	memcpy(copy, start, size);
	must(!mprotect(copy, size, CODE), "mprotect");
	must(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start, "mremap");
}

FRAME void page_out(char *above)
{
	char *start = (char *)((long)above & -4096);

	must(!madvise(start, 8 * 4096, MADV_PAGEOUT), "madvise");
	PROBE();
}

FRAME void big_frame(int depth, void (*then)(char *above))
{
	char locals[3 * 4096];

	memset(locals, 0, sizeof(locals));
	if (depth)
		big_frame(depth - 1, then);
	else
		then(locals + 8192);
	asm volatile("" : : "r"(locals) : "memory");
}

FRAME void paged_out(void)
{
	big_frame(3, page_out);
	KEEP();
}

/* The second sample finds its rules in the cache, and then a page that it may not read. */
FRAME void shut_off(char *above)
{
	PROBE();
	must(!mprotect((char *)((long)above & -4096), 8 * 4096, PROT_NONE), "mprotect");
	PROBE();
	_exit(0);
}

FRAME void forbidden_stack(void)
{
	big_frame(3, shut_off);
	KEEP();
}

FRAME void unmaps_caller(void)
{
	PROBE();
	must(!munmap(image, SIZE), "munmap");
	PROBE();
	_exit(0);
}

FRAME void moves_caller(void)
{
	void *place = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	PROBE();
	must(mremap(image, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place, "mremap");
	PROBE();
	_exit(0);
}

/* The library goes while it is on the stack, by $HOW. */
FRAME void vanishes(void)
{
	plugin_t *plugin = (plugin_t *)(image + ((ElfW(Ehdr) *)image)->e_entry);

	plugin(strcmp(getenv("HOW"), "mremap") ? unmaps_caller : moves_caller);
	KEEP();
}

FRAME void sleeps(void)
{
	usleep(100000);
	KEEP();
}

/* As .NET does: code is written through one mapping, and made executable page by page. */
FRAME void jit_pages(void)
{
	int fd = memfd_create("jit", 0), pages = getenv("PAGES") ? atoi(getenv("PAGES")) : 8;

	for (int i = 0; i < pages; i++) {
		write_page(fd, i);
		run_page(fd, i);
	}
	close(fd);
}

/* Uses $KILOBYTES of memory. */
FRAME void hungry(void)
{
	size_t size = atol(getenv("KILOBYTES")) << 10;

	must(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
		  -1, 0) != MAP_FAILED, "mmap");
}

FRAME void as_nobody(void)
{
	must(!setresuid(65534, 0, 0), "setresuid");
}

FRAME void not_dumpable(void)
{
	prctl(PR_SET_DUMPABLE, 0);
}

/* A setuid program becomes like any other of its user. */
FRAME void drops_rights(void)
{
	must(!setuid(getuid()), "setuid");
	prctl(PR_SET_DUMPABLE, 1);
	PROBE();
}

FRAME void exits(void)
{
	_exit(0);
}

MAIN(CASE(leaf), CASE(call), CASE(first), CASE(second), CASE(moved), CASE(protected),
	CASE(rewritten), CASE(replaced), CASE(deleted), CASE(in_memfd), CASE(in_archive),
	CASE(dlopened), CASE(forked), CASE(threaded), CASE(executes), CASE(huge_text),
	CASE(paged_out), CASE(sleeps), CASE(not_dumpable), CASE(exits), CASE(jit_pages),
	CASE(hungry), CASE(as_nobody), CASE(forbidden_stack), CASE(vanishes), CASE(drops_rights))
