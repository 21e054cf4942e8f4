// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CPython 3.10 to 3.14.
//!
//! `_PyRuntime` leads to the interpreters, each of those to its threads, and each thread to a list
//! of frames. A name is a code object's name, file, first line and table of lines.

use crate::{
    assembler::{Assembler, Label, Reg, THREAD_POINTER, ZERO},
    function::{moved, widened, Function, Lines},
    image::Image,
    runtime::{Description, Family},
};
use framewalk_unwind::recipe::Op;

const LOOP: &str = "_PyEval_EvalFrameDefault";

pub const FAMILY: Family = Family {
    language: "Python",
    program: "python3",
    library: "libpython3",
    symbol: LOOP,
    version: |image| {
        let name = version(image).map(|it| format!("CPython 3.{it}"));
        Some(name.unwrap_or("CPython before 3.10, or a preview".into()))
    },
    describe,
};

/// A longer table of lines is left out, since it is hashed at each sample.
const MAX_LINE_TABLE: u64 = 16 << 10;

/// Which frames are the first of a call of the loop.
#[derive(Clone, Copy)]
enum Entry {
    All,
    /// Those with this byte set.
    Flagged(u64),
    /// Those before a frame that has no code, and at least 3 in this byte: its owner.
    Owner(u64),
}

/// The offsets of fields, in the struct that the first word names.
#[derive(Clone, Copy)]
struct Layout {
    runtime_interpreters: u64,
    interpreter_next: u64,
    interpreter_threads: u64,
    thread_next: u64,
    thread_id: u64,
    thread_frame: u64,
    /// If that leads to a `_PyCFrame`, the offset of the frame in it.
    cframe_frame: Option<u64>,
    frame_previous: u64,
    frame_code: u64,
    frame_instruction: u64,
    entry: Entry,
    code_name: u64,
    code_file: u64,
    code_first_line: u64,
    code_line_table: u64,
    /// Without it, a frame has the index of its instruction and not the address.
    code_instructions: Option<u64>,
    /// Where threads have copies of the instructions: the frame's index, and the code's array.
    copies: Option<(u64, u64)>,
    object_type: u64,
    bytes_size: u64,
    bytes_data: u64,
    text_length: u64,
    text_state: u64,
    /// The first of the bits `kind` (3), `compact` and `ascii` in that.
    text_state_shift: u64,
    /// Where the characters are, in ASCII text and in other.
    text_data: [u64; 2],
}

const V3_10: Layout = Layout {
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    entry: Entry::All,
    code_name: 112,
    code_file: 104,
    code_first_line: 40,
    code_line_table: 120,
    code_instructions: None,
    copies: None,
    object_type: 8,
    bytes_size: 16,
    bytes_data: 32,
    text_length: 16,
    text_state: 32,
    text_state_shift: 2,
    text_data: [48, 72],
};

const V3_11: Layout = Layout {
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    entry: Entry::Flagged(68),
    code_name: 128,
    code_file: 112,
    code_first_line: 72,
    code_line_table: 136,
    code_instructions: Some(184),
    ..V3_10
};

const V3_12: Layout = Layout {
    interpreter_threads: 72,
    thread_id: 136,
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    entry: Entry::Owner(70),
    code_first_line: 68,
    code_instructions: Some(192),
    text_data: [40, 56],
    ..V3_11
};

/// The minor version of a final release from 3.10 on.
fn version(image: &Image) -> Option<u64> {
    let Some(symbol) = image.symbol("Py_Version") else {
        return image.symbol("Py_IsNone").map(|_| 10);
    };
    let hex = image.integer(symbol.start, 4)?;
    (hex >> 24 == 3 && hex & 0xf0 == 0xf0).then_some((hex >> 16) & 0xff)
}

/// From 3.13 on, `_PyRuntime` starts with a table of offsets, whose own layout is the version's.
fn published(image: &Image, is_3_14: bool) -> Option<Layout> {
    let start = image.symbol("_PyRuntime")?.start;
    let table = image.words(start..start.checked_add(648)?)?;
    (table[0].to_le_bytes() == *b"xdebugpy").then_some(())?;
    let at = |in_3_13: usize, in_3_14: usize| table[if is_3_14 { in_3_14 } else { in_3_13 } / 8];
    let has_both = is_3_14 && at(16, 16) != 0;
    Some(Layout {
        runtime_interpreters: at(40, 40),
        interpreter_next: at(64, 64),
        interpreter_threads: at(72, 72),
        thread_next: at(168, 192),
        thread_id: at(192, 216),
        thread_frame: at(184, 208),
        cframe_frame: None,
        frame_previous: at(232, 256),
        frame_code: at(240, 264),
        frame_instruction: at(248, 272),
        entry: Entry::Owner(at(264, 288)),
        code_name: at(296, 336),
        code_file: at(280, 320),
        code_first_line: at(312, 352),
        code_line_table: at(304, 344),
        code_instructions: Some(at(344, 384)),
        copies: has_both.then(|| (at(0, 304), at(0, 392))),
        object_type: at(360, 408),
        bytes_size: at(520, 600),
        bytes_data: at(528, 608),
        text_length: at(552, 632),
        text_state: at(544, 624),
        text_state_shift: if has_both { 8 } else { 2 },
        text_data: [at(560, 640), at(560, 640).wrapping_add(16)],
    })
}

/// Sets `frame` to the newest of the thread state `thread`, or goes to `other` if that is
/// another thread's or has none.
fn newest_frame(asm: &mut Assembler, layout: &Layout, [thread, frame]: [Reg; 2], other: Label) {
    // A thread's id is the address of a struct that is at its thread pointer, or just below.
    asm.load(frame, thread + layout.thread_id);
    asm.subtract(frame, THREAD_POINTER, frame);
    asm.if_not_below(frame, 4096, other);
    asm.load(frame, thread + layout.thread_frame);
    if let Some(offset) = layout.cframe_frame {
        asm.load(frame, frame + offset);
    }
    asm.if_equal(frame, 0, other);
}

/// Finds the sampled thread's newest frame, or goes to `none`.
fn find_thread(asm: &mut Assembler, layout: &Layout, runtime: Reg, frame: Reg, none: Label) {
    let [search, each_interpreter, each_thread, next_thread, next_interpreter, found] =
        asm.labels();
    let [interpreter, thread] = asm.registers();
    asm.fetch(thread, THREAD_POINTER, 0);
    asm.if_equal(thread, 0, search);
    newest_frame(asm, layout, [thread, frame], search);
    asm.go_to(found);

    asm.at(search);
    asm.load(interpreter, runtime + layout.runtime_interpreters);
    asm.at(each_interpreter);
    asm.if_equal(interpreter, 0, none);
    asm.load(thread, interpreter + layout.interpreter_threads);
    asm.at(each_thread);
    asm.if_equal(thread, 0, next_interpreter);
    newest_frame(asm, layout, [thread, frame], next_thread);
    asm.keep(thread);
    asm.go_to(found);
    asm.at(next_thread);
    asm.load(thread, thread + layout.thread_next);
    asm.go_to(each_thread);
    asm.at(next_interpreter);
    asm.load(interpreter, interpreter + layout.interpreter_next);
    asm.go_to(each_interpreter);
    asm.at(found);
}

/// Adds the characters of the `str` in `text`. Unless that is ASCII, it adds the bytes of a
/// character, times `scale`, to `widths`.
fn add_text(
    asm: &mut Assembler,
    layout: &Layout,
    [text, width, length]: [Reg; 3],
    (widths, scale): (Reg, u64),
) {
    const COMPACT: u64 = 8;
    const ASCII: u64 = 16;
    let ([placed, is_compact], shift) = (asm.labels(), layout.text_state_shift);
    asm.load(length, text + layout.text_length);
    asm.load_u16(width, text + layout.text_state);
    asm.and(width, width, (7 | COMPACT | ASCII) << shift);
    asm.add(text, text, layout.text_data[0]);
    asm.if_equal(width, (1 | COMPACT | ASCII) << shift, placed);

    asm.add(
        text,
        text,
        layout.text_data[1].wrapping_sub(layout.text_data[0]),
    );
    asm.shift_right(width, width, shift);
    asm.and(width, width, 7 | COMPACT);
    asm.if_not_below(width, COMPACT, is_compact);
    asm.load(text, text);
    asm.at(is_compact);
    asm.and(width, width, 7);
    asm.multiply(length, length, width);
    asm.multiply(width, width, scale);
    asm.add(widths, widths, width);
    asm.at(placed);
    asm.text(text, length);
}

/// Sets `position` to the offset of the frame's instruction in its code.
fn find_position(
    asm: &mut Assembler,
    layout: &Layout,
    [frame, code]: [Reg; 2],
    [position, start, copy]: [Reg; 3],
) {
    let Some(instructions) = layout.code_instructions else {
        asm.load_u32(position, frame + layout.frame_instruction);
        return asm.multiply(position, position, 2);
    };
    asm.set(start, code + instructions);
    if let Some((index, array)) = layout.copies {
        asm.load_u32(copy, frame + index);
        asm.multiply(copy, copy, 8);
        asm.load(start, code + array);
        asm.load_at(start, start, copy + 8);
    }
    asm.load(position, frame + layout.frame_instruction);
    asm.subtract(position, position, start);
}

fn recipe(image: &Image, layout: &Layout) -> Option<Vec<Op>> {
    let asm = &mut Assembler::default();
    let [frame, code, code_type, line, a, b, c] = asm.registers();
    let [each_frame, has_table, ends_call, next, end, fail] = asm.labels();
    asm.address_of(code_type, image.variable("PyCode_Type")?);
    asm.address_of(a, image.variable("_PyRuntime")?);
    find_thread(asm, layout, a, frame, end);
    asm.interpreter_loop(&image.with_cold_part(image.symbol(LOOP)?)?, a);

    asm.at(each_frame);
    if let Entry::Owner(owner) = layout.entry {
        asm.load_u8(a, frame + owner);
        asm.if_not_below(a, 3, ends_call);
    }
    // From 3.14 on, its lowest bit is a tag.
    asm.load(code, frame + layout.frame_code);
    asm.and(code, code, !1);
    asm.load(a, code + layout.object_type);
    asm.if_not_equal(a, code_type, fail);
    // Each part takes time to hash, so the widths of the two texts go above the first line.
    asm.load_u32(line, code + layout.code_first_line);
    for (field, scale) in [(layout.code_name, 1 << 32), (layout.code_file, 1 << 40)] {
        asm.load(a, code + field);
        add_text(asm, layout, [a, b, c], (line, scale));
    }
    asm.number(line);
    asm.load(a, code + layout.code_line_table);
    asm.load(b, a + layout.bytes_size);
    asm.add(a, a, layout.bytes_data);
    asm.if_below(b, MAX_LINE_TABLE, has_table);
    asm.set(b, MAX_LINE_TABLE);
    asm.at(has_table);
    asm.text(a, b);
    find_position(asm, layout, [frame, code], [a, b, c]);
    asm.frame(a);
    match layout.entry {
        Entry::All => {}
        Entry::Owner(_) => asm.go_to(next),
        Entry::Flagged(flag) => {
            asm.load_u8(a, frame + flag);
            asm.if_equal(a, ZERO, next);
        }
    }
    asm.at(ends_call);
    asm.end_of_call();
    asm.at(next);
    asm.load(frame, frame + layout.frame_previous);
    asm.if_not_equal(frame, 0, each_frame);
    Some(std::mem::take(asm).finish(end, Some(fail)))
}

/// The table of 3.10: pairs of a length and a change of the line, or -128 for none.
fn lines_of_3_10(table: &[u8], mut line: u32) -> Vec<(u32, u32)> {
    let (mut lines, mut position) = (Vec::new(), 0);
    for pair in table.chunks_exact(2) {
        let change = Some(pair[1] as i8).filter(|&it| it != i8::MIN);
        line = moved(line, change.unwrap_or(0).into());
        lines.push((position, change.map_or(0, |_| line)));
        position += u32::from(pair[0]);
    }
    lines.push((position, 0));
    lines
}

/// The table from 3.11 on. Each entry starts with a byte that has its top bit set, a form and a
/// length. In two of the forms, the change of the line follows in groups of six bits.
fn lines_of_3_11(table: &[u8], mut line: u32) -> Vec<(u32, u32)> {
    let (mut lines, mut position) = (Vec::new(), 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = (entry[0] >> 3) & 15;
        let change = match form {
            10..=12 => i64::from(form) - 10,
            13 | 14 => {
                let groups = entry[1..].split_inclusive(|it| it & 64 == 0).next();
                let groups = groups.unwrap_or_default().iter().take(6);
                let value = groups
                    .rev()
                    .fold(0, |sum, it| (sum << 6) | i64::from(it & 63));
                (value >> 1) * if value & 1 == 0 { 1 } else { -1 }
            }
            _ => 0,
        };
        line = moved(line, change);
        lines.push((position, if form == 15 { 0 } else { line }));
        position += 2 * (u32::from(entry[0] & 7) + 1);
    }
    lines.push((position, 0));
    lines.dedup_by_key(|it| it.1);
    lines
}

fn decode(parts: &[&[u8]], is_3_10: bool) -> Option<Vec<Function>> {
    let [name, file, &[a, b, c, d, name_width, file_width, ..], table] = *parts else {
        return None;
    };
    // Python has no surrogate pairs, but a lone one is as unreadable in UTF-16.
    let [name, file] =
        [(name, name_width), (file, file_width)].map(|it| widened(it.0, it.1.into()));
    // From 3.13 on, a frame that no traceback shows checks what `__init__` returns.
    if name == b"__init__" && file == name {
        return Some(Vec::new());
    }
    let first_line = u32::from_le_bytes([a, b, c, d]);
    let lines = if is_3_10 {
        lines_of_3_10
    } else {
        lines_of_3_11
    }(table, first_line);
    Some(vec![Function::in_file(
        &name,
        &file,
        first_line,
        Lines::Table(lines),
    )])
}

fn describe(image: &Image) -> Option<Description> {
    let version = version(image)?;
    // Before 3.13, a build with `--with-trace-refs` has larger objects.
    let has_usual_objects = image.symbol("_Py_ForgetReference").is_none();
    let layout = match version {
        10..=12 if has_usual_objects => [V3_10, V3_11, V3_12][version as usize - 10],
        13 | 14 => published(image, version == 14)?,
        _ => return None,
    };
    let decoder = Box::new(move |parts: &[&[u8]]| decode(parts, version == 10));
    Some((recipe(image, &layout)?, decoder))
}
