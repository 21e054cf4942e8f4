// SPDX-License-Identifier: GPL-2.0
/* Pins the ABI. It is built for 64-bit and 32-bit callers, and each calls the module. */
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/ioctl.h>

#include <linux/framewalk.h>

#define SIZE(type, size) _Static_assert(sizeof(struct framewalk_##type) == (size), #type)
#define AT(type, field, offset) \
	_Static_assert(offsetof(struct framewalk_##type, field) == (offset), #field)

_Static_assert(FRAMEWALK_GET_INFO == 0x8060f700, "GET_INFO");
_Static_assert(FRAMEWALK_SET_SECTIONS == 0x40e0f701, "SET_SECTIONS");
_Static_assert(FRAMEWALK_CLEAR_SECTIONS == 0x4018f702, "CLEAR_SECTIONS");
_Static_assert(FRAMEWALK_ATTACH == 0x4008f703, "ATTACH");
_Static_assert(FRAMEWALK_DETACH == 0x4008f704, "DETACH");
_Static_assert(FRAMEWALK_LIST_TABLES == 0xc028f705, "LIST_TABLES");
_Static_assert(FRAMEWALK_GET_STATS == 0x8128f706, "GET_STATS");
_Static_assert(FRAMEWALK_DROP_UNUSED == 0xf707, "DROP_UNUSED");

AT(info, flags, 4); AT(info, methods, 8); AT(info, order, 12); AT(info, machines, 16);
AT(info, max_nesting, 20); AT(info, max_rows, 24); AT(info, max_rules, 28);
AT(info, max_section_bytes, 32); AT(info, max_code_bytes, 40); AT(info, base_work, 48);
AT(info, work_per_byte, 56); AT(info, max_process_bytes, 64); AT(info, max_user_bytes, 72);
AT(info, max_total_bytes, 80); AT(info, kernel, 88); AT(info, max_wait_ms, 92);

/* With the structs of the first release. */
#define FIRST_GET_INFO 0x8058f700
#define FIRST_GET_STATS 0x8120f706

SIZE(section, 24); AT(section, length, 8); AT(section, bytes, 16);

AT(set_sections, flags, 4); AT(set_sections, start, 8); AT(set_sections, end, 16);
AT(set_sections, machine, 24); AT(set_sections, reserved, 28); AT(set_sections, sections, 32);

AT(clear_sections, flags, 4); AT(clear_sections, start, 8); AT(clear_sections, end, 16);

AT(target, flags, 4);

SIZE(table, 72); AT(table, end, 8); AT(table, inode, 16); AT(table, bytes, 24);
AT(table, device, 32); AT(table, flags, 36); AT(table, error, 40); AT(table, machine, 44);
AT(table, formats, 48); AT(table, rows, 52); AT(table, rules, 56); AT(table, unsupported, 60);
AT(table, name_offset, 64); AT(table, name_length, 68);

AT(list, flags, 4); AT(list, tables, 8); AT(list, names, 16); AT(list, table_size, 24);
AT(list, table_count, 28); AT(list, names_size, 32); AT(list, state, 36);

AT(stats, frames, 128); AT(stats, builds, 256); AT(stats, failed_builds, 264);
AT(stats, tables, 272); AT(stats, table_bytes, 280); AT(stats, peak_bytes, 288);

/* The status is the number of the step that failed. */
int main(void)
{
	/* A CIE and an FDE with 32-bit absolute addresses: the code at [7] has no caller. */
	unsigned int eh_frame[] = { 16, 0, 0x00527a01, 0x010e7c01, 0x000e0703, 16, 24, 0, 4, 0 };
	struct framewalk_set_sections set = {
		.pidfd = FRAMEWALK_SELF,
		.start = (unsigned long)main,
		.end = (unsigned long)main + 4,
		.sections[FRAMEWALK_SECTION_EH_FRAME] = {
			.length = sizeof(eh_frame),
			.bytes = (unsigned long)eh_frame,
		},
	};
	struct framewalk_clear_sections clear = { FRAMEWALK_SELF, 0, set.start, set.end };
	struct framewalk_target target = { FRAMEWALK_SELF };
	struct framewalk_table table;
	char name[256];
	struct framewalk_list list = {
		FRAMEWALK_SELF, 0, (unsigned long)&table, (unsigned long)name, sizeof(table), 1, 256
	};
	struct framewalk_stats stats;
	struct framewalk_info info;
	int fd = open("/dev/framewalk", O_RDONLY);

	eh_frame[7] = set.start;
	info.kernel = ~0;
	if (ioctl(fd, FIRST_GET_INFO, &info) || info.abi_version != 1 || info.kernel != ~0)
		return 7;
	if (ioctl(fd, FRAMEWALK_GET_INFO, &info) || info.abi_version != 1 || info.kernel == ~0)
		return 1;
	if (ioctl(fd, FRAMEWALK_SET_SECTIONS, &set) || ioctl(fd, FRAMEWALK_ATTACH, &target))
		return 2;
	if (ioctl(fd, FRAMEWALK_LIST_TABLES, &list) || list.state != FRAMEWALK_STATE_ATTACHED ||
	    table.start != set.start ||
	    table.machine != info.machines[sizeof(long) == 4 && info.machines[1]])
		return 3;
	if (ioctl(fd, FRAMEWALK_CLEAR_SECTIONS, &clear) || ioctl(fd, FRAMEWALK_DETACH, &target))
		return 4;
	if (!ioctl(fd, FRAMEWALK_CLEAR_SECTIONS, &clear) || errno != ENOENT)
		return 5;
	stats.peak_bytes = 0;
	if (ioctl(fd, FIRST_GET_STATS, &stats) || !stats.builds || stats.peak_bytes)
		return 8;
	return ioctl(fd, FRAMEWALK_GET_STATS, &stats) || !stats.peak_bytes ? 6 : 0;
}
