// SPDX-License-Identifier: GPL-2.0

/*
 * The Rust object is built without this kernel's headers. This asserts each
 * layout and constant that it has for granted, and tells it the rest.
 */

#include <linux/ioctl.h>
#include <linux/moduleparam.h>
#include <linux/ptrace.h>

#include "../../../shim.h"

/* kernel/module.rs */
static_assert(offsetof(struct kernel_param, mod) == 8 && offsetof(struct kernel_param, ops) == 16 &&
	      offsetof(struct kernel_param, perm) == 24 &&
	      offsetof(struct kernel_param, level) == 26 &&
	      offsetof(struct kernel_param, arg) == 32 && sizeof(struct kernel_param) == 40);

/* kernel/lib.rs */
static_assert(_IOC(_IOC_WRITE, 0x12, 0x34, 0x3fff) == 0x7fff1234 && _IOC_READ == 2 && !_IOC_NONE);

/* kernel/error.rs */
static_assert(MAX_ERRNO == 4095 && EPERM == 1 && ENOENT == 2 && ESRCH == 3 && EINTR == 4 &&
	      EIO == 5 && ENXIO == 6 && E2BIG == 7 && ENOEXEC == 8 && EBADF == 9 &&
	      EAGAIN == 11 && ENOMEM == 12 && EACCES == 13 && EFAULT == 14 && EBUSY == 16 &&
	      ENODEV == 19 && EINVAL == 22 && ENOTTY == 25 && EFBIG == 27 && ENOSPC == 28 &&
	      ENODATA == 61 && EBADMSG == 74 && EOVERFLOW == 75 && EPROTONOSUPPORT == 93 &&
	      EOPNOTSUPP == 95 && ETIMEDOUT == 110 && EINPROGRESS == 115 && EDQUOT == 122);

/* sys/registers.rs */
#define IS_AT(member, word) (offsetof(struct pt_regs, member) == 8 * (word))

#ifdef CONFIG_ARM64
static_assert(IS_AT(regs, 0) && IS_AT(sp, 31) && IS_AT(pc, 32) && IS_AT(pstate, 33));
#else
static_assert(IS_AT(r15, 0) && IS_AT(r14, 1) && IS_AT(r13, 2) && IS_AT(r12, 3) &&
	      IS_AT(bp, 4) && IS_AT(bx, 5) && IS_AT(r11, 6) && IS_AT(r10, 7) &&
	      IS_AT(r9, 8) && IS_AT(r8, 9) && IS_AT(ax, 10) && IS_AT(cx, 11) &&
	      IS_AT(dx, 12) && IS_AT(si, 13) && IS_AT(di, 14) && IS_AT(orig_ax, 15) &&
	      IS_AT(ip, 16) && IS_AT(cs, 17) && IS_AT(flags, 18) && IS_AT(sp, 19));

/* compat/peek.rs. A table of the wrong form would load, and oops at the first fault. */
static_assert(sizeof(struct exception_table_entry) == 12 &&
	      offsetof(struct exception_table_entry, fixup) == 4);
#ifdef FRAMEWALK_HAS_EXTABLE_HANDLER
static_assert(offsetof(struct exception_table_entry, handler) == 8);
#else
static_assert(EX_TYPE_DEFAULT == 1);
#endif

#if defined(CONFIG_MITIGATION_SLS) || defined(CONFIG_SLS)
#define TRAP "int3"
#else
#define TRAP ""
#endif

/* The object always uses these thunks, which a kernel without the mitigations lacks. */
#define THUNK(name, code)							\
	asm(".pushsection .text, \"ax\"; .globl " name "; .type " name ", @function\n"	\
	    name ": " code "; " TRAP "; .size " name ", . - " name "; .popsection")

#ifndef FRAMEWALK_HAS___x86_indirect_thunk_r11
THUNK("__x86_indirect_thunk_r11", "jmp *%r11");
#endif
#ifndef FRAMEWALK_HAS___x86_return_thunk
THUNK("__x86_return_thunk", "ret");
#endif
#endif /* CONFIG_ARM64 */

u32 framewalk_kernel_features(void)
{
	return (IS_ENABLED(CONFIG_UNWIND_USER) ? FRAMEWALK_FEATURE_DEFERRED : 0) |
	       (IS_ENABLED(CONFIG_USER_STACKTRACE_SUPPORT) ? FRAMEWALK_FEATURE_FTRACE_STACKS : 0) |
	       (IS_ENABLED(CONFIG_PER_VMA_LOCK) ? FRAMEWALK_FEATURE_COUNTS_CHANGES : 0);
}
