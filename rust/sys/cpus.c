// SPDX-License-Identifier: GPL-2.0

/*
 * Each CPU's memory for walks. It is too large for the per-CPU allocator, and
 * for the hundreds of CPUs that a virtual machine might get and never does. So
 * a CPU allocates it on its own node when it first comes online. It keeps the
 * memory while it is offline, since its counters are in there.
 *
 * Its first word points to more, which only a machine that is profiled needs.
 */

#include <linux/cpuhotplug.h>
#include <linux/cpumask.h>
#include <linux/printk.h>
#include <linux/vmalloc.h>

#include "sample.h"
#include "shim.h"

DEFINE_PER_CPU(void *, framewalk_this_cpu);

static unsigned long bytes_per_cpu, more_bytes_per_cpu;
static int hotplug_state, more_hotplug_state;

/* Gives @slot memory unless it has some, and says whether it has now. */
static bool fill(void **slot, unsigned long bytes)
{
	gfp_t gfp = GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;

	/* Pairs with the load in framewalk_cpu_memory(). Walks run on this CPU. */
	smp_store_release(slot, *slot ?: __vmalloc(bytes, gfp));
	return *slot;
}

/* It runs on @cpu before any user task can. A profiler must not keep a CPU offline by failing. */
static int cpu_came_online(unsigned int cpu)
{
	if (!fill(per_cpu_ptr(&framewalk_this_cpu, cpu), bytes_per_cpu))
		pr_err("framewalk: no memory for CPU %u, whose callchains will have only the pc\n",
		       cpu);
	return 0;
}

int framewalk_add_cpus(unsigned long bytes)
{
	bytes_per_cpu = bytes;
	hotplug_state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "framewalk:online", cpu_came_online,
					  NULL);
	return min(hotplug_state, 0);
}

/* Without this memory, walks read the same code again and again. */
static int give_cpu_more(unsigned int cpu)
{
	void **slot = per_cpu(framewalk_this_cpu, cpu);

	if (slot)
		fill(slot, more_bytes_per_cpu);
	return 0;
}

void framewalk_grow_cpus(unsigned long bytes)
{
	more_bytes_per_cpu = bytes;
	more_hotplug_state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "framewalk:profiled",
					       give_cpu_more, NULL);
}

void framewalk_remove_cpus(void)
{
	unsigned int cpu;

	if (more_hotplug_state > 0)
		cpuhp_remove_state_nocalls(more_hotplug_state);
	cpuhp_remove_state_nocalls(hotplug_state);
	for_each_possible_cpu(cpu) {
		void **memory = per_cpu(framewalk_this_cpu, cpu);

		if (memory)
			vfree(*memory);
		vfree(memory);
	}
}

u32 framewalk_cpus(void)
{
	return nr_cpu_ids;
}

void *framewalk_cpu_memory(u32 cpu)
{
	/* Pairs with the store in fill(), so that the memory is seen as zeros. */
	return cpu_possible(cpu) ? smp_load_acquire(per_cpu_ptr(&framewalk_this_cpu, cpu)) : NULL;
}
