// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Limits on the input, all well above real programs.

/// Bytes in one section.
pub const SECTION_BYTES: u64 = 256 << 20;
/// Bytes from a table's first code to its last.
pub const CODE_SPAN: u64 = 2 << 30;
/// Loadable segments in an ELF file.
pub const SEGMENTS: usize = 64;
/// Rows in a table.
pub const ROWS: usize = 32 << 20;
/// Distinct rules in a table.
pub const RULES: usize = 1 << 16;
/// The depth of `DW_CFA_remember_state`. The rest of a function that goes deeper has no rule.
pub const NESTING: usize = 32;
/// Units of work that any build may use. A unit is about one byte decoded or one row made.
pub const BASE_WORK: u64 = 1 << 20;
/// Further units for each byte of input.
pub const WORK_PER_BYTE: u64 = 32;
