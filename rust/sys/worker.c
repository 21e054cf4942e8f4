// SPDX-License-Identifier: GPL-2.0

/* The part of shim.h that is about workers, and waiting for them. */

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/jiffies.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "shim.h"

struct job {
	struct work_struct work;
	void (*run)(void *data);
	void *data;
	const struct cred *cred;
	void *slot;
};

static struct workqueue_struct *workers;

int framewalk_start_workers(void)
{
	workers = alloc_workqueue("framewalk", WQ_UNBOUND, 0);
	return workers ? 0 : -ENOMEM;
}

/* This also waits for the last instructions of a job that has unpinned the module. */
void framewalk_stop_workers(void)
{
	destroy_workqueue(workers);
}

static void run_job(struct work_struct *work)
{
	struct job *job = container_of(work, struct job, work);
	const struct cred *old = override_creds(job->cred);

	job->run(job->data);
	revert_creds(old);
	put_cred(job->cred);
	kfree(job);
	module_put(THIS_MODULE);
	framewalk_wake_all();
}

int framewalk_spawn(void (*run)(void *data), void *data, struct file *file)
{
	struct job *job = kmalloc(sizeof(*job), (__force gfp_t)framewalk_gfp(true));

	if (!job)
		return -ENOMEM;
	if (!try_module_get(THIS_MODULE)) {
		kfree(job);
		return -ENODEV;
	}
	*job = (struct job){ .run = run, .data = data, .cred = get_cred(file->f_cred) };
	INIT_WORK(&job->work, run_job);
	queue_work(workers, &job->work);
	return 0;
}

/* A word that belongs to the current job, or NULL outside one. */
void **framewalk_job_slot(void)
{
	struct work_struct *work = current_work();

	return work && work->func == run_job ? &container_of(work, struct job, work)->slot : NULL;
}

static DECLARE_WAIT_QUEUE_HEAD(waiters);
static atomic_t wake_ups;

u32 framewalk_wake_ups(void)
{
	return atomic_read_acquire(&wake_ups);
}

void framewalk_wake_all(void)
{
	atomic_inc_return(&wake_ups);
	wake_up_all(&waiters);
}

/* The caller holds no lock, and can be frozen: a stalled file must not keep the machine awake. */
int framewalk_wait_for_wake_up(u32 seen, u32 milliseconds)
{
	DEFINE_WAIT(wait);

	prepare_to_wait(&waiters, &wait, TASK_KILLABLE | TASK_FREEZABLE);
	if (framewalk_wake_ups() == seen)
		schedule_timeout(msecs_to_jiffies(milliseconds));
	finish_wait(&waiters, &wait);
	return fatal_signal_pending(current) ? -EINTR : 0;
}

/* Any context. Never 0. */
u64 framewalk_milliseconds(void)
{
	/* There, get_jiffies_64() waits for a writer that a sample may have interrupted. */
	if (!IS_ENABLED(CONFIG_64BIT))
		return div_u64(ktime_get_mono_fast_ns(), NSEC_PER_MSEC) + 1;
	return div_u64(get_jiffies_64() * MSEC_PER_SEC, HZ);
}
