// SPDX-License-Identifier: GPL-2.0

/*
 * Each CPU's memory for walks. It is too large for the per-CPU allocator, and
 * for the hundreds of CPUs that a virtual machine might get and never does. So
 * a CPU allocates it on its own node when it first comes online. It keeps the
 * memory while it is offline, since its counters are in there.
 *
 * Its first words point to more parts, which only a machine that is profiled needs.
 */

#include <linux/cpuhotplug.h>
#include <linux/cpumask.h>
#include <linux/printk.h>
#include <linux/vmalloc.h>

#include "sample.h"
#include "shim.h"

DEFINE_PER_CPU(void *, framewalk_this_cpu);

static unsigned long bytes_per_cpu, bytes_per_part[FRAMEWALK_CPU_PARTS];
static int hotplug_state, part_states[FRAMEWALK_CPU_PARTS];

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

/* Without a part, walks read the same code again and again, or run no recipes. */
static int give_cpu_parts(unsigned int cpu)
{
	void **slots = per_cpu(framewalk_this_cpu, cpu);

	for (int part = 0; slots && part < FRAMEWALK_CPU_PARTS; part++) {
		unsigned long bytes = READ_ONCE(bytes_per_part[part]);

		if (bytes)
			fill(&slots[part], bytes);
	}
	return 0;
}

/* It is called once for each part. The hotplug core runs one callback at a time. */
void framewalk_grow_cpus(u32 part, unsigned long bytes)
{
	WRITE_ONCE(bytes_per_part[part], bytes);
	part_states[part] = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "framewalk:profiled",
					      give_cpu_parts, NULL);
}

void framewalk_remove_cpus(void)
{
	unsigned int cpu;

	for (int part = 0; part < FRAMEWALK_CPU_PARTS; part++) {
		if (part_states[part] > 0)
			cpuhp_remove_state_nocalls(part_states[part]);
	}
	cpuhp_remove_state_nocalls(hotplug_state);
	for_each_possible_cpu(cpu) {
		void **memory = per_cpu(framewalk_this_cpu, cpu);

		for (int part = 0; memory && part < FRAMEWALK_CPU_PARTS; part++)
			vfree(memory[part]);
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
