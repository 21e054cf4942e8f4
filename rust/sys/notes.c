// SPDX-License-Identifier: GPL-2.0

/* The shims for whoever reads notes: what they may hear of, and by which thread ids. */

#include <linux/auxvec.h>
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/pid.h>
#include <linux/sched.h>
#include <linux/user_namespace.h>

#include "compat.h"
#include "shim.h"

/* Describes the current task. The caller puts the pid, which keeps its namespace. */
void framewalk_get_reader(struct framewalk_reader *reader)
{
	*reader = (struct framewalk_reader){
		.pid		= get_pid(task_pid(current)),
		.uid		= __kuid_val(current_uid()),
		.gid		= __kgid_val(current_gid()),
		.is_privileged	= perfmon_capable() || capable(CAP_SYS_PTRACE),
		.may_ptrace_all	= ns_capable_noaudit(&init_user_ns, CAP_SYS_PTRACE),
	};
}

/* An attachment outlasts the exec of a setuid program, which the reader may not watch. */
static bool is_readers_own(const struct framewalk_reader *reader, const struct cred *cred)
{
	kuid_t uid = KUIDT_INIT(reader->uid);
	kgid_t gid = KGIDT_INIT(reader->gid);

	return uid_eq(cred->uid, uid) && uid_eq(cred->euid, uid) && uid_eq(cred->suid, uid) &&
	       gid_eq(cred->gid, gid) && gid_eq(cred->egid, gid) && gid_eq(cred->sgid, gid) &&
	       (cred->user_ns != &init_user_ns || cap_isclear(cred->cap_permitted));
}

/* The current thread's id for @reader, or -1 if it may not hear of that thread. Any context. */
s32 framewalk_tid_for(const struct framewalk_reader *reader)
{
	if (!reader->is_privileged && !is_readers_own(reader, rcu_dereference(current->real_cred)))
		return -1;
	return task_pid_nr_ns(current, ns_of_pid(reader->pid));
}

/* Whether the last exec gave the task new rights, as a change of its security domain can. */
static bool has_gained_rights(const struct mm_struct *mm)
{
	const unsigned long *auxv = mm->saved_auxv;

	for (int i = 0; i + 1 < ARRAY_SIZE(mm->saved_auxv) && auxv[i] != AT_NULL; i += 2) {
		if (auxv[i] == AT_SECURE)
			return auxv[i + 1];
	}
	return true;
}

/*
 * Whether @reader's recipes may read the memory of the current task, which has 64
 * bits. ATTACH has made ptrace's own check, but the task can have changed since.
 * Under RCU, in any context.
 */
bool framewalk_may_read_memory(const struct framewalk_reader *reader)
{
	return reader->may_ptrace_all ||
	       (is_readers_own(reader, rcu_dereference(current->real_cred)) &&
		is_dumpable_by_owner() && !has_gained_rights(current->mm));
}
