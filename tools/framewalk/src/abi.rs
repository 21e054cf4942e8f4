// SPDX-License-Identifier: GPL-2.0
// Written by generate-abi from include/uapi/linux/framewalk.h.

pub const FRAMEWALK_ABI_VERSION: u32 = 1;
pub const FRAMEWALK_SELF: i32 = -1;
pub const FRAMEWALK_METHOD_EH_FRAME: u32 = 0;
pub const FRAMEWALK_METHOD_SFRAME: u32 = 1;
pub const FRAMEWALK_METHOD_DEBUG_FRAME: u32 = 2;
pub const FRAMEWALK_METHOD_EHABI: u32 = 3;
pub const FRAMEWALK_METHOD_FRAME_POINTER: u32 = 4;
pub const FRAMEWALK_METHOD_SIGNAL: u32 = 5;
pub const FRAMEWALK_METHOD_LEAF: u32 = 6;
pub const FRAMEWALK_METHOD_CODE: u32 = 7;
pub const FRAMEWALK_METHOD_SLOTS: u32 = 16;
pub const FRAMEWALK_METHOD_LETTERS: &[u8; 9] = b"esdafglc\0";
pub const FRAMEWALK_END_COMPLETE: u32 = 0;
pub const FRAMEWALK_END_DEPTH_LIMIT: u32 = 1;
pub const FRAMEWALK_END_NO_RULE: u32 = 2;
pub const FRAMEWALK_END_UNSUPPORTED_RULE: u32 = 3;
pub const FRAMEWALK_END_LOST_REGISTER: u32 = 4;
pub const FRAMEWALK_END_UNREADABLE_STACK: u32 = 5;
pub const FRAMEWALK_END_BAD_SP: u32 = 6;
pub const FRAMEWALK_END_BAD_PC: u32 = 7;
pub const FRAMEWALK_END_UNCERTAIN: u32 = 8;
pub const FRAMEWALK_END_OUT_OF_BUDGET: u32 = 9;
pub const FRAMEWALK_END_KERNEL_ENTRY: u32 = 10;
pub const FRAMEWALK_END_SLOTS: u32 = 16;
pub const FRAMEWALK_SECTION_SFRAME: u32 = 0;
pub const FRAMEWALK_SECTION_EH_FRAME: u32 = 1;
pub const FRAMEWALK_SECTION_EH_FRAME_HDR: u32 = 2;
pub const FRAMEWALK_SECTION_DEBUG_FRAME: u32 = 3;
pub const FRAMEWALK_SECTION_EXIDX: u32 = 4;
pub const FRAMEWALK_SECTION_EXTAB: u32 = 5;
pub const FRAMEWALK_SECTION_SLOTS: u32 = 8;
pub const FRAMEWALK_ALL: u32 = 1;
pub const FRAMEWALK_WHILE_OPEN: u32 = 2;
pub const FRAMEWALK_MEMORY: u32 = 4;
pub const FRAMEWALK_KERNEL_STOCK: u32 = 1;
pub const FRAMEWALK_KERNEL_NO_DEFERRED: u32 = 2;
pub const FRAMEWALK_KERNEL_NO_VDSO_RULES: u32 = 4;
pub const FRAMEWALK_TABLE_PRIVATE: u32 = 1;
pub const FRAMEWALK_STATE_ATTACHED: u32 = 1;
pub const FRAMEWALK_NOTES_MONOTONIC: u32 = 1;
pub const FRAMEWALK_NOTES_MIN_BYTES: u32 = 4096;
pub const FRAMEWALK_NOTES_MAX_BYTES: u32 = 16777216;
pub const FRAMEWALK_NOTE_WALK: u32 = 1;
pub const FRAMEWALK_NOTE_FRAMES: u32 = 2;
pub const FRAMEWALK_NOTE_NAME: u32 = 3;
pub const FRAMEWALK_OP_FAIL: u32 = 0;
pub const FRAMEWALK_OP_END: u32 = 1;
pub const FRAMEWALK_OP_LOAD1: u32 = 2;
pub const FRAMEWALK_OP_LOAD2: u32 = 3;
pub const FRAMEWALK_OP_LOAD4: u32 = 4;
pub const FRAMEWALK_OP_LOAD8: u32 = 5;
pub const FRAMEWALK_OP_ADD: u32 = 6;
pub const FRAMEWALK_OP_SUBTRACT: u32 = 7;
pub const FRAMEWALK_OP_AND: u32 = 8;
pub const FRAMEWALK_OP_MULTIPLY: u32 = 9;
pub const FRAMEWALK_OP_SHIFT_LEFT: u32 = 10;
pub const FRAMEWALK_OP_SHIFT_RIGHT: u32 = 11;
pub const FRAMEWALK_OP_IF_EQUAL: u32 = 12;
pub const FRAMEWALK_OP_IF_NOT_EQUAL: u32 = 13;
pub const FRAMEWALK_OP_IF_BELOW: u32 = 14;
pub const FRAMEWALK_OP_IF_NOT_BELOW: u32 = 15;
pub const FRAMEWALK_OP_TEXT: u32 = 16;
pub const FRAMEWALK_OP_NUMBER: u32 = 17;
pub const FRAMEWALK_OP_RECALL: u32 = 18;
pub const FRAMEWALK_OP_FRAME: u32 = 19;
pub const FRAMEWALK_OP_MARK: u32 = 20;
pub const FRAMEWALK_OP_FETCH: u32 = 21;
pub const FRAMEWALK_OP_KEEP: u32 = 22;
pub const FRAMEWALK_OP_PC: u32 = 23;
pub const FRAMEWALK_OP_SP: u32 = 24;
pub const FRAMEWALK_OP_FP: u32 = 25;
pub const FRAMEWALK_OP_OFFSET: u32 = 26;
pub const FRAMEWALK_OP_REGISTER: u32 = 27;
pub const FRAMEWALK_OP_LINES: u32 = 28;
pub const FRAMEWALK_INPUT_ORIGIN: u32 = 1;
pub const FRAMEWALK_INPUT_THREAD: u32 = 2;
pub const FRAMEWALK_INPUT_NATIVES: u32 = 3;
pub const FRAMEWALK_RECIPE_REGISTERS: u32 = 32;
pub const FRAMEWALK_RECIPE_MAX_OPS: u32 = 1024;
pub const FRAMEWALK_NAME_UNREADABLE: u32 = 1;
pub const FRAMEWALK_RECIPE_WHOLE: u32 = 0;
pub const FRAMEWALK_RECIPE_CUT: u32 = 1;
pub const FRAMEWALK_RECIPE_FAILED: u32 = 2;
pub const FRAMEWALK_RECIPE_OUT_OF_BUDGET: u32 = 3;
pub const FRAMEWALK_IOCTL_TYPE: u32 = 247;
pub const FRAMEWALK_NR_GET_INFO: u32 = 0;
pub const FRAMEWALK_NR_SET_SECTIONS: u32 = 1;
pub const FRAMEWALK_NR_CLEAR_SECTIONS: u32 = 2;
pub const FRAMEWALK_NR_ATTACH: u32 = 3;
pub const FRAMEWALK_NR_DETACH: u32 = 4;
pub const FRAMEWALK_NR_LIST_TABLES: u32 = 5;
pub const FRAMEWALK_NR_GET_STATS: u32 = 6;
pub const FRAMEWALK_NR_DROP_UNUSED: u32 = 7;
pub const FRAMEWALK_NR_START_NOTES: u32 = 8;
pub const FRAMEWALK_NR_READ_NOTES: u32 = 9;
pub const FRAMEWALK_NR_SET_RECIPE: u32 = 10;
pub type __u8 = ::std::os::raw::c_uchar;
pub type __u16 = ::std::os::raw::c_ushort;
pub type __s32 = ::std::os::raw::c_int;
pub type __u32 = ::std::os::raw::c_uint;
pub type __u64 = ::std::os::raw::c_ulonglong;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_info {
    pub abi_version: __u32,
    pub flags: __u32,
    pub methods: __u32,
    pub order: [__u8; 4usize],
    pub machines: [__u16; 2usize],
    pub max_nesting: __u32,
    pub max_rows: __u32,
    pub max_rules: __u32,
    pub max_section_bytes: __u64,
    pub max_code_bytes: __u64,
    pub base_work: __u64,
    pub work_per_byte: __u64,
    pub max_process_bytes: __u64,
    pub max_user_bytes: __u64,
    pub max_total_bytes: __u64,
    pub kernel: __u32,
    pub max_wait_ms: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_section {
    pub address: __u64,
    pub length: __u64,
    pub bytes: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_set_sections {
    pub pidfd: __s32,
    pub flags: __u32,
    pub start: __u64,
    pub end: __u64,
    pub machine: __u32,
    pub reserved: __u32,
    pub sections: [framewalk_section; 8usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_clear_sections {
    pub pidfd: __s32,
    pub flags: __u32,
    pub start: __u64,
    pub end: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_target {
    pub pidfd: __s32,
    pub flags: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_table {
    pub start: __u64,
    pub end: __u64,
    pub inode: __u64,
    pub bytes: __u64,
    pub device: __u32,
    pub flags: __u32,
    pub error: __u32,
    pub machine: __u32,
    pub formats: __u32,
    pub rows: __u32,
    pub rules: __u32,
    pub unsupported: __u32,
    pub name_offset: __u32,
    pub name_length: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_list {
    pub pidfd: __s32,
    pub flags: __u32,
    pub tables: __u64,
    pub names: __u64,
    pub table_size: __u32,
    pub table_count: __u32,
    pub names_size: __u32,
    pub state: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_stats {
    pub walks: [__u64; 16usize],
    pub frames: [__u64; 16usize],
    pub builds: __u64,
    pub failed_builds: __u64,
    pub tables: __u64,
    pub table_bytes: __u64,
    pub peak_bytes: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_start_notes {
    pub flags: __u32,
    pub size: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_read_notes {
    pub buffer: __u64,
    pub size: __u32,
    pub flags: __u32,
    pub lost: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_note {
    pub kind: __u16,
    pub size: __u16,
    pub tid: __u32,
    pub time: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_walk_note {
    pub note: framewalk_note,
    pub frames: __u32,
    pub end: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_op {
    pub code: __u8,
    pub a: __u8,
    pub b: __u8,
    pub reserved: __u8,
    pub to: __u32,
    pub immediate: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_set_recipe {
    pub address: __u64,
    pub ops: __u64,
    pub seed: __u64,
    pub count: __u32,
    pub tag: __u32,
    pub flags: __u32,
    pub reserved: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_frame {
    pub name: __u64,
    pub position: __u32,
    pub native: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_frames_note {
    pub walk: framewalk_walk_note,
    pub tag: __u32,
    pub outcome: __u32,
    pub anchor: __u32,
    pub reserved: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct framewalk_name_note {
    pub note: framewalk_note,
    pub name: __u64,
    pub tag: __u32,
    pub reserved: __u32,
}
