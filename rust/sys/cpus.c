// SPDX-License-Identifier: GPL-2.0

/*
 * Each CPU's memory for walks. It is too large for the per-CPU allocator, and
 * for the hundreds of CPUs that a virtual machine might get and never does. So
 * a CPU allocates it on its own node when it first comes online. It keeps the
 * memory while it is offline, since its counters are in there.
 */

#include <linux/cpuhotplug.h>
#include <linux/cpumask.h>
#include <linux/printk.h>
#include <linux/vmalloc.h>

#include "sample.h"
#include "shim.h"

DEFINE_PER_CPU(void *, framewalk_this_cpu);

static unsigned long bytes_per_cpu;
static int hotplug_state;

/* It runs on @cpu before any user task can. A profiler must not keep a CPU offline by failing. */
static int cpu_came_online(unsigned int cpu)
{
	void **slot = per_cpu_ptr(&framewalk_this_cpu, cpu);
	gfp_t gfp = GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;

	/* Pairs with the load in framewalk_cpu_memory(). */
	smp_store_release(slot, *slot ?: __vmalloc(bytes_per_cpu, gfp));
	if (!*slot)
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

void framewalk_remove_cpus(void)
{
	unsigned int cpu;

	cpuhp_remove_state_nocalls(hotplug_state);
	for_each_possible_cpu(cpu)
		vfree(per_cpu(framewalk_this_cpu, cpu));
}

u32 framewalk_cpus(void)
{
	return nr_cpu_ids;
}

void *framewalk_cpu_memory(u32 cpu)
{
	/* Pairs with the store in cpu_came_online(), so that the memory is seen as zeros. */
	return cpu_possible(cpu) ? smp_load_acquire(per_cpu_ptr(&framewalk_this_cpu, cpu)) : NULL;
}
