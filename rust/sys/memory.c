// SPDX-License-Identifier: GPL-2.0

/* The shims for allocating memory, and for giving it back under pressure. */

#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/shrinker.h>
#include <linux/slab.h>

#include "shim.h"

u32 framewalk_gfp(bool may_sleep)
{
	gfp_t gfp = may_sleep ? GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL : GFP_ATOMIC;

	return (__force u32)(gfp | __GFP_NOWARN);
}

void *framewalk_allocate(unsigned long size, bool zeroed)
{
	return kvmalloc(size, (__force gfp_t)framewalk_gfp(true) | (zeroed ? __GFP_ZERO : 0));
}

void framewalk_free(void *memory)
{
	kvfree(memory);
}

struct shrinker *framewalk_add_shrinker(unsigned long (*count)(struct shrinker *,
							       struct shrink_control *),
					unsigned long (*scan)(struct shrinker *,
							      struct shrink_control *))
{
	struct shrinker *shrinker = shrinker_alloc(0, "framewalk");

	if (shrinker) {
		shrinker->count_objects = count;
		shrinker->scan_objects = scan;
		shrinker_register(shrinker);
	}
	return shrinker;
}

void framewalk_remove_shrinker(struct shrinker *shrinker)
{
	shrinker_free(shrinker);
}

unsigned long framewalk_to_scan(struct shrink_control *control)
{
	return control->nr_to_scan;
}

/* Small arrays come from the direct map and large ones from vmalloc, both scarce on 32 bits. */
unsigned long framewalk_memory_bytes(void)
{
	unsigned long direct = (totalram_pages() - totalhigh_pages()) << PAGE_SHIFT;

	if (IS_ENABLED(CONFIG_64BIT))
		return direct;
	return min_t(unsigned long, direct, VMALLOC_END - VMALLOC_START);
}
