/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM framewalk

#if !defined(FRAMEWALK_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define FRAMEWALK_TRACE_H

#include <linux/tracepoint.h>

/*
 * One walk: why it ended, and at which address, which is @offset in the file
 * @path. @methods has one of FRAMEWALK_METHOD_LETTERS for each frame.
 */
TRACE_EVENT(framewalk_walk,

	TP_PROTO(const struct framewalk_trace *trace),

	TP_ARGS(trace),

	TP_STRUCT__entry(__field(u64, ip)
			 __field(u64, offset)
			 __field(u32, end)
			 __field(u32, frames)
			 __dynamic_array(char, methods, trace->method_count + 1)
			 __dynamic_array(char, path, trace->path_length + 1)),

	TP_fast_assign(__entry->ip = trace->ip;
		       __entry->offset = trace->offset;
		       __entry->end = trace->end;
		       __entry->frames = trace->frames;
		       copy_text(__get_str(methods), trace->methods, trace->method_count);
		       copy_text(__get_str(path), trace->path, trace->path_length);),

	TP_printk("end=%s frames=%u methods=%s ip=0x%llx offset=0x%llx path=%s",
		  __print_symbolic(__entry->end,
				   { FRAMEWALK_END_COMPLETE, "complete" },
				   { FRAMEWALK_END_DEPTH_LIMIT, "depth_limit" },
				   { FRAMEWALK_END_NO_RULE, "no_rule" },
				   { FRAMEWALK_END_UNSUPPORTED_RULE, "unsupported_rule" },
				   { FRAMEWALK_END_LOST_REGISTER, "lost_register" },
				   { FRAMEWALK_END_UNREADABLE_STACK, "unreadable_stack" },
				   { FRAMEWALK_END_BAD_SP, "bad_sp" },
				   { FRAMEWALK_END_BAD_PC, "bad_pc" },
				   { FRAMEWALK_END_UNCERTAIN, "uncertain" },
				   { FRAMEWALK_END_OUT_OF_BUDGET, "out_of_budget" },
				   { FRAMEWALK_END_KERNEL_ENTRY, "kernel_entry" }),
		  __entry->frames, __get_str(methods), __entry->ip, __entry->offset,
		  __get_str(path))
);

#endif /* FRAMEWALK_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
