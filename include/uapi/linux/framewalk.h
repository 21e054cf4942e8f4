/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The ioctls of /dev/framewalk. Documentation/ioctls.rst has the errors.
 *
 * 32-bit and 64-bit callers share one layout. A struct can grow at its end: its
 * size is in the ioctl number, and the kernel accepts a larger one whose tail is
 * zero. Unknown flags are refused, and so are reserved fields that are not zero.
 */
#ifndef _UAPI_LINUX_FRAMEWALK_H
#define _UAPI_LINUX_FRAMEWALK_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FRAMEWALK_ABI_VERSION		1

/* In place of a pidfd: the calling process. */
#define FRAMEWALK_SELF			(-1)

/* How a frame was unwound. The first four are the formats. */
#define FRAMEWALK_METHOD_EH_FRAME	0
#define FRAMEWALK_METHOD_SFRAME		1
#define FRAMEWALK_METHOD_DEBUG_FRAME	2
#define FRAMEWALK_METHOD_EHABI		3
#define FRAMEWALK_METHOD_FRAME_POINTER	4
#define FRAMEWALK_METHOD_SIGNAL		5
#define FRAMEWALK_METHOD_LEAF		6
#define FRAMEWALK_METHOD_CODE		7
#define FRAMEWALK_METHOD_SLOTS		16
/* For each method, its letter in the tracepoint. */
#define FRAMEWALK_METHOD_LETTERS	"esdafglc"

/* Why a walk ended. */
#define FRAMEWALK_END_COMPLETE		0
#define FRAMEWALK_END_DEPTH_LIMIT	1
#define FRAMEWALK_END_NO_RULE		2
#define FRAMEWALK_END_UNSUPPORTED_RULE	3
#define FRAMEWALK_END_LOST_REGISTER	4
#define FRAMEWALK_END_UNREADABLE_STACK	5
#define FRAMEWALK_END_BAD_SP		6
#define FRAMEWALK_END_BAD_PC		7
#define FRAMEWALK_END_UNCERTAIN		8
#define FRAMEWALK_END_OUT_OF_BUDGET	9
#define FRAMEWALK_END_KERNEL_ENTRY	10
#define FRAMEWALK_END_SLOTS		16

/* Indexes of framewalk_set_sections.sections. */
#define FRAMEWALK_SECTION_SFRAME	0
#define FRAMEWALK_SECTION_EH_FRAME	1
#define FRAMEWALK_SECTION_EH_FRAME_HDR	2
#define FRAMEWALK_SECTION_DEBUG_FRAME	3
#define FRAMEWALK_SECTION_EXIDX		4
#define FRAMEWALK_SECTION_EXTAB		5
#define FRAMEWALK_SECTION_SLOTS		8

/* The whole system, for ATTACH, DETACH and LIST_TABLES. The pidfd must be 0. */
#define FRAMEWALK_ALL			0x1
/*
 * For ATTACH: until this open file of the device is closed, whatever others do.
 * For DETACH: end that, and leave what was attached in other ways.
 */
#define FRAMEWALK_WHILE_OPEN		0x2
/* For ATTACH, with FRAMEWALK_WHILE_OPEN: this file's recipes may read the target's memory. */
#define FRAMEWALK_MEMORY		0x4

/* In framewalk_info.kernel. The kernel lacks the series, and the module attaches by ftrace. */
#define FRAMEWALK_KERNEL_STOCK		0x1
/* It has no deferred callchains, so no walk can fault a page in. */
#define FRAMEWALK_KERNEL_NO_DEFERRED	0x2
/* The vDSO of 64-bit tasks has no unwind section in a format that is on. */
#define FRAMEWALK_KERNEL_NO_VDSO_RULES	0x4

/**
 * struct framewalk_info - What the module can do
 * @abi_version: FRAMEWALK_ABI_VERSION.
 * @flags: FRAMEWALK_ALL if the whole system is attached.
 * @methods: The bit 1 << FRAMEWALK_METHOD_* of each method that is on.
 * @order: The formats that are on, the preferred one first, then 0xff.
 * @machines: The ELF e_machine of the 64-bit tasks, and of the 32-bit ones or 0.
 * @max_nesting: Limit on the depth of DW_CFA_remember_state.
 * @max_rows: Limit on the rows of a table.
 * @max_rules: Limit on its distinct rules.
 * @max_section_bytes: Limit on one section.
 * @max_code_bytes: Limit on the code that a table spans.
 * @base_work: Limit on the work of a build, in bytes decoded and rows made.
 * @work_per_byte: What each byte of input adds to that.
 * @max_process_bytes: Limit on the private tables of a process.
 * @max_user_bytes: Limit on the tables and builds that one user has caused.
 * @max_total_bytes: Limit on all tables and builds.
 * @kernel: FRAMEWALK_KERNEL_*. The struct may also end before this field.
 * @max_wait_ms: Limit on how long a new mapping waits for its table.
 */
struct framewalk_info {
	__u32	abi_version;
	__u32	flags;
	__u32	methods;
	__u8	order[4];
	__u16	machines[2];
	__u32	max_nesting;
	__u32	max_rows;
	__u32	max_rules;
	__u64	max_section_bytes;
	__u64	max_code_bytes;
	__u64	base_work;
	__u64	work_per_byte;
	__u64	max_process_bytes;
	__u64	max_user_bytes;
	__u64	max_total_bytes;
	__u32	kernel;
	__u32	max_wait_ms;
};

/**
 * struct framewalk_section - One unwind section
 * @address: Its address in the target process, from which its relative pointers
 *	count. Nothing has to be mapped there. For .debug_frame: the load bias.
 * @length: Its length in bytes. If that is 0, all fields must be.
 * @bytes: A pointer to its contents, in the caller's memory.
 */
struct framewalk_section {
	__u64	address;
	__u64	length;
	__u64	bytes;
};

/**
 * struct framewalk_set_sections - Give a range of code a private table
 * @pidfd: The process, or FRAMEWALK_SELF.
 * @flags: 0.
 * @start: The first address of the code. It must be mapped.
 * @end: The address after the last.
 * @machine: The code's ELF e_machine, or 0 for the caller's own.
 * @reserved: 0.
 * @sections: By FRAMEWALK_SECTION_*.
 *
 * The table replaces every private table whose range overlaps.
 */
struct framewalk_set_sections {
	__s32	pidfd;
	__u32	flags;
	__u64	start;
	__u64	end;
	__u32	machine;
	__u32	reserved;
	struct framewalk_section sections[FRAMEWALK_SECTION_SLOTS];
};

/**
 * struct framewalk_clear_sections - Drop the private tables that overlap a range
 * @pidfd: The process, or FRAMEWALK_SELF.
 * @flags: 0.
 * @start: The first address.
 * @end: The address after the last.
 */
struct framewalk_clear_sections {
	__s32	pidfd;
	__u32	flags;
	__u64	start;
	__u64	end;
};

/**
 * struct framewalk_target - Whose mappings cause tables to be built
 * @pidfd: A process, with its future descendants, or FRAMEWALK_SELF.
 * @flags: Any of FRAMEWALK_ALL, FRAMEWALK_WHILE_OPEN and FRAMEWALK_MEMORY.
 */
struct framewalk_target {
	__s32	pidfd;
	__u32	flags;
};

/* In framewalk_table.flags: made by SET_SECTIONS. */
#define FRAMEWALK_TABLE_PRIVATE		0x1

/**
 * struct framewalk_table - A table, or the reason why a file has none
 * @start: The first address in a process's list, else the first file offset.
 * @end: The one after the last.
 * @inode: The file's inode number, or 0.
 * @bytes: The table's memory.
 * @device: The file's device, as stat() encodes it, or 0.
 * @flags: FRAMEWALK_TABLE_*.
 * @error: 0, or the errno for which the file has no table: EINPROGRESS while
 *	it is being built.
 * @machine: The ELF e_machine.
 * @formats: The bit 1 << FRAMEWALK_METHOD_* of each format that gave rows.
 * @rows: The number of rows.
 * @rules: The number of distinct rules.
 * @unsupported: The number of rows whose rule has no closed form.
 * @name_offset: Where the file's path is in framewalk_list.names.
 * @name_length: Its length. It has no terminator.
 */
struct framewalk_table {
	__u64	start;
	__u64	end;
	__u64	inode;
	__u64	bytes;
	__u32	device;
	__u32	flags;
	__u32	error;
	__u32	machine;
	__u32	formats;
	__u32	rows;
	__u32	rules;
	__u32	unsupported;
	__u32	name_offset;
	__u32	name_length;
};

/* In framewalk_list.state: the process is attached. */
#define FRAMEWALK_STATE_ATTACHED	0x1

/**
 * struct framewalk_list - List the tables of a process, or all shared ones
 * @pidfd: The process, or FRAMEWALK_SELF.
 * @flags: 0 or FRAMEWALK_ALL.
 * @tables: A pointer to an array of struct framewalk_table.
 * @names: A pointer to a buffer for the paths.
 * @table_size: The size of an element of @tables.
 * @table_count: In, the elements of @tables. Out, how many there are to list.
 * @names_size: In, the size of @names. Out, how much it takes.
 * @state: Out, FRAMEWALK_STATE_*.
 *
 * If either count comes back larger, the list is incomplete: call again.
 */
struct framewalk_list {
	__s32	pidfd;
	__u32	flags;
	__u64	tables;
	__u64	names;
	__u32	table_size;
	__u32	table_count;
	__u32	names_size;
	__u32	state;
};

/**
 * struct framewalk_stats - Counters since the module was loaded
 * @walks: Walks, by FRAMEWALK_END_*.
 * @frames: Frames, by FRAMEWALK_METHOD_*.
 * @builds: Tables built.
 * @failed_builds: Builds that failed.
 * @tables: The tables that exist now.
 * @table_bytes: Their memory.
 * @peak_bytes: The most that tables and builds have taken at once. The struct may
 *	also end before this field.
 */
struct framewalk_stats {
	__u64	walks[FRAMEWALK_END_SLOTS];
	__u64	frames[FRAMEWALK_METHOD_SLOTS];
	__u64	builds;
	__u64	failed_builds;
	__u64	tables;
	__u64	table_bytes;
	__u64	peak_bytes;
};

/* In framewalk_start_notes.flags: times are CLOCK_MONOTONIC, and not perf's default clock. */
#define FRAMEWALK_NOTES_MONOTONIC	0x1

#define FRAMEWALK_NOTES_MIN_BYTES	0x1000
#define FRAMEWALK_NOTES_MAX_BYTES	0x1000000

/**
 * struct framewalk_start_notes - Give this open file a ring for notes
 * @flags: 0 or FRAMEWALK_NOTES_MONOTONIC.
 * @size: The ring's size in bytes: a power of two, from FRAMEWALK_NOTES_MIN_BYTES
 *	to FRAMEWALK_NOTES_MAX_BYTES.
 *
 * Until the file is closed, each walk in a process that it has attached with
 * FRAMEWALK_WHILE_OPEN leaves a note, whichever profiler asked for the walk.
 */
struct framewalk_start_notes {
	__u32	flags;
	__u32	size;
};

/**
 * struct framewalk_read_notes - Take the oldest notes out of the ring
 * @buffer: A pointer to room for them.
 * @size: In, the bytes of room. Out, the bytes of the whole notes that were stored.
 * @flags: 0.
 * @lost: Out, how many notes have found the ring full since it was made.
 *
 * It does not wait for notes.
 */
struct framewalk_read_notes {
	__u64	buffer;
	__u32	size;
	__u32	flags;
	__u64	lost;
};

/* In framewalk_note.kind: a struct framewalk_walk_note. */
#define FRAMEWALK_NOTE_WALK		1
/* A struct framewalk_frames_note. It takes the place of that, if a recipe has something to say. */
#define FRAMEWALK_NOTE_FRAMES		2
/* A struct framewalk_name_note. */
#define FRAMEWALK_NOTE_NAME		3

/**
 * struct framewalk_note - The start of every note
 * @kind: FRAMEWALK_NOTE_*. Readers skip the kinds that they do not know.
 * @size: The bytes of the whole note, a multiple of 8. A kind without an array can grow.
 * @tid: The thread, in the pid namespace of the caller of START_NOTES, or 0 if
 *	it is outside that.
 * @time: In nanoseconds. It is close to that of the perf record that holds the
 *	user callchain, and can be before or after it.
 */
struct framewalk_note {
	__u16	kind;
	__u16	size;
	__u32	tid;
	__u64	time;
};

/**
 * struct framewalk_walk_note - How a walk ended
 * @note: Its kind is FRAMEWALK_NOTE_WALK.
 * @frames: The user addresses in the callchain, the sampled pc included.
 * @end: FRAMEWALK_END_*.
 */
struct framewalk_walk_note {
	struct framewalk_note note;
	__u32	frames;
	__u32	end;
};

/* In framewalk_op.code. "value" is the register b plus the immediate. */
#define FRAMEWALK_OP_FAIL		0	/* Drop the frames. */
#define FRAMEWALK_OP_END		1	/* End the list. */
#define FRAMEWALK_OP_LOAD1		2	/* to = the bytes at a + value, or 0. */
#define FRAMEWALK_OP_LOAD2		3
#define FRAMEWALK_OP_LOAD4		4
#define FRAMEWALK_OP_LOAD8		5
#define FRAMEWALK_OP_ADD		6	/* to = a + value */
#define FRAMEWALK_OP_SUBTRACT		7	/* to = a - value */
#define FRAMEWALK_OP_AND		8	/* to = a & value */
#define FRAMEWALK_OP_MULTIPLY		9	/* to = a * value */
#define FRAMEWALK_OP_SHIFT_LEFT		10	/* to = a << value */
#define FRAMEWALK_OP_SHIFT_RIGHT	11	/* to = a >> value */
#define FRAMEWALK_OP_IF_EQUAL		12	/* Go to "to" if a == value, */
#define FRAMEWALK_OP_IF_NOT_EQUAL	13	/* a != value, */
#define FRAMEWALK_OP_IF_BELOW		14	/* a < value, without sign, */
#define FRAMEWALK_OP_IF_NOT_BELOW	15	/* or a >= value. */
#define FRAMEWALK_OP_TEXT		16	/* A part of the name: value bytes at a. */
#define FRAMEWALK_OP_NUMBER		17	/* A part of the name: the value. */
#define FRAMEWALK_OP_RECALL		18	/* Name by (a, value); go to "to" if sent. */
#define FRAMEWALK_OP_FRAME		19	/* A frame at position a, native frame value. */
#define FRAMEWALK_OP_MARK		20	/* A frame for each pc in a ... a + value. */
#define FRAMEWALK_OP_FETCH		21	/* to = what is kept for (a, value), or 0. */
#define FRAMEWALK_OP_KEEP		22	/* Keep the value for the last fetch. */
#define FRAMEWALK_OP_PC			23	/* to = the pc of the native frame value, */
#define FRAMEWALK_OP_SP			24	/* its sp, */
#define FRAMEWALK_OP_FP			25	/* or its frame pointer. */
#define FRAMEWALK_OP_OFFSET		26	/* to = the address a, as the file's offset. */
#define FRAMEWALK_OP_REGISTER		27	/* to = the register with that DWARF number. */
#define FRAMEWALK_OP_LINES		28	/* to = the line feeds in b characters at a. */

/* The registers that start with more than 0. Register 0 stays 0. */
#define FRAMEWALK_INPUT_ORIGIN		1	/* The address of the file's offset 0. */
#define FRAMEWALK_INPUT_THREAD		2	/* The thread pointer. */
#define FRAMEWALK_INPUT_NATIVES		3	/* The number of native frames. */

#define FRAMEWALK_RECIPE_REGISTERS	32
#define FRAMEWALK_RECIPE_MAX_OPS	1024

/**
 * struct framewalk_op - One operation of a recipe
 * @code: FRAMEWALK_OP_*.
 * @a: A register.
 * @b: A register.
 * @reserved: 0.
 * @to: The register that gets the result, the index of the operation to go to, or 0.
 * @immediate: What is added to @b. For FRAMEWALK_OP_LINES, the bytes of a character.
 */
struct framewalk_op {
	__u8	code;
	__u8	a;
	__u8	b;
	__u8	reserved;
	__u32	to;
	__u64	immediate;
};

/**
 * struct framewalk_set_recipe - Have a language's frames listed in this file's notes
 * @address: Where the caller has mapped the runtime's file.
 * @ops: A pointer to an array of struct framewalk_op.
 * @seed: A secret random number, from which the hashes start.
 * @count: The elements of @ops.
 * @tag: Any number. The notes of this recipe have it.
 * @flags: 0.
 * @reserved: 0.
 *
 * The recipe runs for each stack that has a frame in that file, in the processes
 * that are attached with FRAMEWALK_MEMORY. It replaces the file's earlier one, and
 * ends when the file changes, or is dropped from the cache because nobody maps it.
 */
struct framewalk_set_recipe {
	__u64	address;
	__u64	ops;
	__u64	seed;
	__u32	count;
	__u32	tag;
	__u32	flags;
	__u32	reserved;
};

/* In framewalk_frame.name: the name is too long, or is not in memory. */
#define FRAMEWALK_NAME_UNREADABLE	1

/**
 * struct framewalk_frame - A frame that a recipe has listed
 * @name: The hash of its name, 0 if it has none, or FRAMEWALK_NAME_UNREADABLE.
 * @position: Where it is in its function, as the recipe counts.
 * @native: The index of its native frame in the user callchain, or all ones.
 */
struct framewalk_frame {
	__u64	name;
	__u32	position;
	__u32	native;
};

/* In framewalk_frames_note.outcome. With the last two there are no frames. */
#define FRAMEWALK_RECIPE_WHOLE		0
#define FRAMEWALK_RECIPE_CUT		1
#define FRAMEWALK_RECIPE_FAILED		2
#define FRAMEWALK_RECIPE_OUT_OF_BUDGET	3

/**
 * struct framewalk_frames_note - How a walk ended, and what a recipe has listed
 * @walk: Its kind is FRAMEWALK_NOTE_FRAMES.
 * @tag: That of the recipe.
 * @outcome: FRAMEWALK_RECIPE_*.
 * @anchor: The index of the innermost native frame in the recipe's file, or all ones.
 * @reserved: 0.
 *
 * An array of struct framewalk_frame fills the rest of the note.
 */
struct framewalk_frames_note {
	struct framewalk_walk_note walk;
	__u32	tag;
	__u32	outcome;
	__u32	anchor;
	__u32	reserved;
};

/**
 * struct framewalk_name_note - What a hash stands for
 * @note: Its kind is FRAMEWALK_NOTE_NAME.
 * @name: The hash.
 * @tag: That of the recipe.
 * @reserved: 0.
 *
 * The name's parts fill the rest of the note. Each is a __u64 that counts its
 * bytes, those bytes, and zeros up to a multiple of 8. A name comes before the
 * first frame that has it, and again if that frame is seen over 66 s later.
 */
struct framewalk_name_note {
	struct framewalk_note note;
	__u64	name;
	__u32	tag;
	__u32	reserved;
};

#define FRAMEWALK_IOCTL_TYPE		0xF7

#define FRAMEWALK_NR_GET_INFO		0x00
#define FRAMEWALK_NR_SET_SECTIONS	0x01
#define FRAMEWALK_NR_CLEAR_SECTIONS	0x02
#define FRAMEWALK_NR_ATTACH		0x03
#define FRAMEWALK_NR_DETACH		0x04
#define FRAMEWALK_NR_LIST_TABLES	0x05
#define FRAMEWALK_NR_GET_STATS		0x06
#define FRAMEWALK_NR_DROP_UNUSED	0x07
#define FRAMEWALK_NR_START_NOTES	0x08
#define FRAMEWALK_NR_READ_NOTES		0x09
#define FRAMEWALK_NR_SET_RECIPE		0x0a

#define FRAMEWALK_GET_INFO \
	_IOR(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_GET_INFO, struct framewalk_info)
#define FRAMEWALK_SET_SECTIONS \
	_IOW(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_SET_SECTIONS, struct framewalk_set_sections)
#define FRAMEWALK_CLEAR_SECTIONS \
	_IOW(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_CLEAR_SECTIONS, struct framewalk_clear_sections)
#define FRAMEWALK_ATTACH \
	_IOW(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_ATTACH, struct framewalk_target)
#define FRAMEWALK_DETACH \
	_IOW(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_DETACH, struct framewalk_target)
#define FRAMEWALK_LIST_TABLES \
	_IOWR(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_LIST_TABLES, struct framewalk_list)
#define FRAMEWALK_GET_STATS \
	_IOR(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_GET_STATS, struct framewalk_stats)
/* Frees the tables of files that nobody maps, and returns the number of files. */
#define FRAMEWALK_DROP_UNUSED \
	_IO(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_DROP_UNUSED)
#define FRAMEWALK_START_NOTES \
	_IOW(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_START_NOTES, struct framewalk_start_notes)
#define FRAMEWALK_READ_NOTES \
	_IOWR(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_READ_NOTES, struct framewalk_read_notes)
#define FRAMEWALK_SET_RECIPE \
	_IOW(FRAMEWALK_IOCTL_TYPE, FRAMEWALK_NR_SET_RECIPE, struct framewalk_set_recipe)

#endif /* _UAPI_LINUX_FRAMEWALK_H */
