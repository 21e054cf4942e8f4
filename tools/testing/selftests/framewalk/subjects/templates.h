/* SPDX-License-Identifier: GPL-2.0 */
/* templates-*.S */
#ifndef TEMPLATES_H
#define TEMPLATES_H

extern char calls_early[], with_record[], without_record[], long_way_out[], exit_of_fiber[];
/* Eight bytes that end with a call. */
extern char a_call[];

void start_fiber(void (*entry)(void), void *top, void *return_address);

#endif
