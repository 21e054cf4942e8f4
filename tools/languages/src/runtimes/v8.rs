// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! V8 as Node 18, 20 and 22 have it.
//!
//! Each JavaScript frame is a native frame, which has its function just below the frame pointer.
//! Objects move, so that is read at the sample. A name is a function's, with its script and the
//! line at which it starts. Optimised code has a table that says what is inlined at each pc.

use crate::{
    assembler::{Assembler, Label, Reg, NATIVES, THREAD_POINTER, ZERO},
    function::{number, widened, Function, Lines},
    image::Image,
    runtime::{Description, Family},
};
use framewalk_unwind::recipe::{Op, ANONYMOUS};
use std::ops::Range;

const VERSION: [&str; 2] = [
    "_ZN2v88internal7Version6major_E",
    "_ZN2v88internal7Version6minor_E",
];

pub const FAMILY: Family = Family {
    language: "JavaScript",
    program: "node",
    library: "libnode",
    symbol: "v8dbg_off_fp_function",
    version: |image| version(image).map(|[major, minor]| format!("V8 {major}.{minor}")),
    describe,
};

// A pointer to an object has its lowest bit set, so each offset in one is a byte less than V8 says.
// A small integer is the upper half of its word.
const MAP: u64 = 0u64.wrapping_sub(1);
const MAP_TYPE: u64 = 11;
const SHARED_NAME: u64 = 15;
const SHARED_SCRIPT: u64 = 31;
/// The function's number in its script.
const SHARED_ID: u64 = 51;
const SCRIPT_SOURCE: u64 = 7;
const SCRIPT_NAME: u64 = 15;
const SCRIPT_FIRST_LINE: u64 = 27;
const SCRIPT_ID: u64 = 63;
const SCOPE_FLAGS: u64 = 7;
const SCOPE_VARIABLES: u64 = 27;
const SCOPE_REST: u64 = 31;
/// The variables from which a scope has one table in place of a word for each name.
const MANY_VARIABLES: u64 = 75;
const HAS_CLASS_VARIABLE: u64 = 1 << 10;
const HAS_NAME: u64 = 3 << 12;
const HAS_INFERRED_NAME: u64 = 1 << 14;
const STRING_LENGTH: u64 = 11;
/// Its characters, or else the string that has them.
const STRING_DATA: u64 = 15;
/// The second half, the offset of a slice, or the address of external characters.
const STRING_SECOND: u64 = 23;
/// The types of strings are below this, and have these bits.
const STRING_TYPES: u64 = 0x80;
const FORM: u64 = 7;
const JOINED: u64 = 1;
const EXTERNAL: u64 = 2;
const SLICE: u64 = 3;
const ONE_BYTE: u64 = 8;
const UNCACHED: u64 = 16;
/// Constructors of classes and the like have the types after that of a function.
const FUNCTION_TYPES: u64 = 32;
/// A function that starts further into its script gets no line.
const MAX_POSITION: u64 = 1 << 20;

const CODE_FLAGS: u64 = 47;
const CODE_KIND: u64 = 15;
/// In the data for deoptimising some code.
const DATA_INLINED_COUNT: u64 = 27;
const DATA_FUNCTIONS: u64 = 31;
const DATA_ID: u64 = 55;
/// An array with 16 bytes for each inlined call: its position, and the index of its function.
const DATA_CALLS: u64 = 71;
const ARRAY_LENGTH: u64 = 11;
const ARRAY_DATA: u64 = 15;
/// Code with a longer table of positions shows no inlined functions.
const MAX_TABLE: u64 = 8 << 10;

/// Where a version has the fields of optimised code.
#[derive(Clone, Copy)]
struct Code {
    in_function: u64,
    kind: u64,
    /// The offset of the instructions' address, or with `is_inside` of the instructions.
    start: u64,
    is_inside: bool,
    size: u64,
    /// The table of positions follows this pointer.
    data: u64,
}

const CODE_11: Code = Code {
    in_function: 47,
    kind: 13,
    start: 39,
    is_inside: false,
    size: 55,
    data: 15,
};
const CODE_10: Code = Code {
    start: 127,
    is_inside: true,
    size: 39,
    ..CODE_11
};
const CODE_12: Code = Code {
    in_function: 23,
    kind: 12,
    size: 51,
    data: 7,
    ..CODE_11
};

/// What differs between versions. V8 exports most of it for debuggers.
struct Layout {
    code: Code,
    function_shared: u64,
    function_type: u64,
    shared_type: u64,
    script_type: u64,
    scope_type: u64,
    /// The offsets of the code that V8 has generated at build time, such as its interpreter.
    built_ins: Range<u64>,
}

fn version(image: &Image) -> Option<[u64; 2]> {
    let [major, minor] = VERSION.map(|it| image.integer(image.symbol(it)?.start, 4));
    Some([major?, minor?])
}

fn layout(image: &Image) -> Option<Layout> {
    let constant =
        |name: &str| image.integer(image.symbols_like(&format!("v8dbg_{name}")).next()?, 4);
    let code = match version(image)? {
        [10, 2] => CODE_10,
        [11, 3] => CODE_11,
        [12, 4] => CODE_12,
        _ => return None,
    };
    // With compressed pointers, all offsets differ.
    (constant("SmiShiftSize")? == 31).then_some(())?;
    // That code is far longer than anything else that has no unwind entry.
    let pairs = image
        .functions()
        .windows(2)
        .map(|it| it[0].end..it[1].start);
    let gap = pairs.max_by_key(|it| it.end.saturating_sub(it.start))?;
    Some(Layout {
        code,
        function_shared: constant("class_JSFunction__shared__")?.checked_sub(1)?,
        function_type: constant("type_JSFunction__")?,
        shared_type: constant("type_SharedFunctionInfo__")?,
        script_type: constant("type_Script__")?,
        scope_type: constant("type_ScopeInfo__")?,
        built_ins: image.offsets(&gap)?,
    })
}

/// Sets `kind` to the type of `object`, or goes to `other` if that is a small integer.
fn type_of(asm: &mut Assembler, kind: Reg, object: Reg, other: Label) {
    asm.and(kind, object, 1);
    asm.if_equal(kind, 0, other);
    asm.load(kind, object + MAP);
    asm.load_u16(kind, kind + MAP_TYPE);
}

/// The registers of [`find_characters`].
#[derive(Clone, Copy)]
struct Text {
    /// The string, and then the address of its characters.
    data: Reg,
    length: Reg,
    width: Reg,
    /// What follows it in a joined string.
    rest: Reg,
    scratch: [Reg; 2],
}

/// Finds the characters of a string. It has none if it is no string, or is in several pieces.
fn find_characters(
    asm: &mut Assembler,
    Text {
        data,
        length,
        width,
        scratch: [form, start],
        ..
    }: Text,
) {
    let [each_string, not_slice, inside, external, placed, empty, done] = asm.labels();
    asm.set(start, 0);
    type_of(asm, width, data, empty);
    asm.load_u32(length, data + STRING_LENGTH);
    asm.at(each_string);
    asm.if_not_below(width, STRING_TYPES, empty);
    asm.and(form, width, FORM);
    asm.if_equal(form, EXTERNAL, external);
    asm.if_not_equal(form, 0, inside);
    asm.add(data, data, STRING_DATA);
    asm.go_to(placed);

    asm.at(inside);
    asm.if_not_equal(form, SLICE, not_slice);
    asm.load_u32(start, data + (STRING_SECOND + 4));
    asm.at(not_slice);
    asm.load(data, data + STRING_DATA);
    type_of(asm, width, data, empty);
    asm.if_not_equal(form, JOINED, each_string);
    asm.load_u32(form, data + STRING_LENGTH);
    asm.if_equal(form, length, each_string);
    asm.at(empty);
    asm.set(length, 0);
    asm.set(width, 1);
    asm.go_to(done);

    asm.at(external);
    asm.and(form, width, UNCACHED);
    asm.if_not_equal(form, 0, empty);
    asm.load(data, data + STRING_SECOND);
    asm.at(placed);
    asm.and(form, width, ONE_BYTE);
    asm.shift_right(form, form, 3);
    asm.set(width, 2);
    asm.subtract(width, width, form);
    asm.multiply(start, start, width);
    asm.add(data, data, start);
    asm.at(done);
}

/// Adds the string in `text.data`: for each of its pieces the bytes of a character and the
/// characters, and then a 0. V8 joins a name such as `a.b` from its pieces, each with all that
/// follows.
fn add_string(asm: &mut Assembler, text: Text) {
    let ([each_piece, is_last, done], form) = (asm.labels(), text.scratch[0]);
    asm.at(each_piece);
    asm.set(text.rest, 0);
    type_of(asm, form, text.data, done);
    asm.and(form, form, !(STRING_TYPES - 1) | FORM);
    asm.if_not_equal(form, JOINED, is_last);
    asm.load(text.rest, text.data + STRING_SECOND);
    asm.load(text.data, text.data + STRING_DATA);
    asm.at(is_last);
    find_characters(asm, text);
    asm.number(text.width);
    asm.multiply(text.length, text.length, text.width);
    asm.text(text.data, text.length);
    asm.set(text.data, text.rest);
    asm.go_to(each_piece);
    asm.at(done);
    asm.number(0);
}

/// Adds the name of a function of a script and the one that V8 has inferred, and sets `slot` to the
/// address of its position in the script.
fn add_names(asm: &mut Assembler, scope: Reg, [slot, flags]: [Reg; 2], text: Text) {
    let [has_few, counted, placed] = asm.labels();
    let a = text.data;
    asm.load_u32(flags, scope + (SCOPE_FLAGS + 4));
    asm.load_u32(slot, scope + SCOPE_VARIABLES);
    asm.if_below(slot, MANY_VARIABLES, has_few);
    asm.add(slot, slot, 1);
    asm.go_to(counted);
    asm.at(has_few);
    asm.multiply(slot, slot, 2);
    asm.at(counted);
    asm.and(a, flags, HAS_CLASS_VARIABLE);
    asm.if_equal(a, 0, placed);
    asm.add(slot, slot, 1);
    asm.at(placed);
    asm.multiply(slot, slot, 8);
    asm.add(slot, slot, scope + SCOPE_REST);
    for (flag, words) in [(HAS_NAME, 2), (HAS_INFERRED_NAME, 1)] {
        let [is_absent] = asm.labels();
        asm.and(a, flags, flag);
        asm.if_equal(a, 0, is_absent);
        asm.load(a, slot);
        asm.add(slot, slot, 8 * words);
        asm.at(is_absent);
        add_string(asm, text);
    }
}

/// Adds the line of the position at `slot`, if that can be found.
fn add_line(asm: &mut Assembler, script: Reg, slot: Reg, text: Text) {
    let [is_wide, counted, done] = asm.labels();
    asm.load_u32(slot, slot + 4);
    asm.if_not_below(slot, MAX_POSITION, done);
    asm.load(text.data, script + SCRIPT_SOURCE);
    find_characters(asm, text);
    asm.if_not_below(slot, text.length, done);
    asm.if_equal(text.width, 2, is_wide);
    asm.count_lines(slot, text.data, slot, 1);
    asm.go_to(counted);
    asm.at(is_wide);
    asm.count_lines(slot, text.data, slot, 2);
    asm.at(counted);
    asm.if_equal(slot, u64::MAX, done);
    asm.load_u32(text.length, script + SCRIPT_FIRST_LINE);
    asm.add(slot, slot, text.length);
    asm.number(slot + 1);
    asm.at(done);
}

/// Adds the name of a `SharedFunctionInfo`, or goes to `other`.
fn add_function(asm: &mut Assembler, layout: &Layout, shared: Reg, text: Text, other: Label) {
    let ([script, scope, a, b], [built_in, named]) = (asm.registers(), asm.labels());
    type_of(asm, a, shared, other);
    asm.if_not_equal(a, layout.shared_type, other);
    asm.load(scope, shared + SHARED_NAME);
    type_of(asm, a, scope, other);
    asm.if_below(a, STRING_TYPES, built_in);
    asm.if_not_equal(a, layout.scope_type, other);
    asm.load(script, shared + SHARED_SCRIPT);
    type_of(asm, a, script, other);
    asm.if_not_equal(a, layout.script_type, other);

    // An isolate never gives a script's number again. A worker's has its own numbers and thread,
    // and the length of the source tells apart two workers that have followed each other.
    asm.load(a, script + SCRIPT_ID);
    asm.load_u32(b, shared + SHARED_ID);
    asm.add(a, a, b);
    asm.load(b, script + SCRIPT_SOURCE);
    asm.load_u32(b, b + STRING_LENGTH);
    asm.shift_left(b, b, 40);
    asm.add(b, b, THREAD_POINTER);
    asm.recall(a, b, named);
    add_names(asm, scope, [a, b], text);
    asm.load(text.data, script + SCRIPT_NAME);
    add_string(asm, text);
    add_line(asm, script, a, text);
    asm.go_to(named);

    asm.at(built_in);
    asm.set(text.data, scope);
    add_string(asm, text);
    asm.at(named);
}

/// Reads a number of seven bits to a byte at `stream`, and moves that past it.
fn read_number(asm: &mut Assembler, to: Reg, stream: Reg, [byte, term, shift]: [Reg; 3]) {
    let [each_byte] = asm.labels();
    asm.set(to, 0);
    asm.set(shift, 0);
    asm.at(each_byte);
    asm.load_u8(byte, stream);
    asm.add(stream, stream, 1);
    asm.and(term, byte, 127);
    asm.shift_left(term, term, shift);
    asm.add(to, to, term);
    asm.add(shift, shift, 7);
    asm.if_not_below(byte, 128, each_byte);
}

/// Turns a position into the number of the inlined call that it is in, from 1 on, or 0.
fn call_of_position(asm: &mut Assembler, position: Reg) {
    asm.shift_right(position, position, 31);
    asm.and(position, position, 0xffff);
}

/// If the frame at `pc` runs the optimised code of `function`: sets `data` to that code's, and
/// `call` to the innermost inlined call. `call` starts as 0.
fn find_call(
    asm: &mut Assembler,
    code: Code,
    [function, pc]: [Reg; 2],
    [data, call]: [Reg; 2],
    text: Text,
) {
    let [search, each_entry, is_back, found, done] = asm.labels();
    let ([stream, end], a) = (asm.registers(), text.data);
    let scratch = [text.length, text.width, text.scratch[0]];
    asm.load(stream, function + code.in_function);
    asm.load_u8(a, stream + CODE_FLAGS);
    asm.and(a, a, CODE_KIND);
    asm.if_not_equal(a, code.kind, done);
    match code.is_inside {
        true => asm.set(a, stream + code.start),
        false => asm.load(a, stream + code.start),
    }
    asm.load(data, stream + code.data);
    asm.load_u32(end, data + DATA_INLINED_COUNT);
    asm.if_equal(end, 0, done);
    asm.subtract(a, pc, a);
    asm.load_u32(end, stream + code.size);
    asm.if_not_below(a, end, done);
    asm.load(end, data + DATA_ID);
    asm.fetch(end, pc, end);
    asm.set(pc, a);
    asm.if_equal(end, 0, search);
    asm.subtract(call, end, 1);
    asm.go_to(done);

    // An entry has twice the distance from the last in the code, and the change of the position,
    // whose lowest bit is its sign.
    asm.at(search);
    asm.load(stream, stream + (code.data + 8));
    asm.load_u32(end, stream + ARRAY_LENGTH);
    asm.if_not_below(end, MAX_TABLE, done);
    asm.add(stream, stream, ARRAY_DATA);
    asm.add(end, end, stream);
    asm.at(each_entry);
    asm.if_not_below(stream, end, found);
    read_number(asm, a, stream, scratch);
    asm.shift_right(a, a, 1);
    asm.if_below(pc, a, found);
    asm.subtract(pc, pc, a);
    read_number(asm, a, stream, scratch);
    asm.and(scratch[0], a, 1);
    asm.shift_right(a, a, 1);
    asm.if_not_equal(scratch[0], 0, is_back);
    asm.add(call, call, a);
    asm.go_to(each_entry);
    asm.at(is_back);
    asm.subtract(call, call, a + 1);
    asm.go_to(each_entry);
    asm.at(found);
    call_of_position(asm, call);
    asm.keep(call + 1);
    asm.at(done);
}

fn recipe(layout: &Layout) -> Vec<Op> {
    let mut asm = Assembler::default();
    let [index, pc, place, function, shared, code_data, call, more, a] = asm.registers();
    let [next, is_v8s, is_running, each_function, outermost, chosen, no_function, end] =
        asm.labels();
    let [data, length, width, rest, c, d] = asm.registers();
    let text = Text {
        data,
        length,
        width,
        rest,
        scratch: [c, d],
    };
    asm.set(index, u64::MAX);
    asm.at(next);
    asm.add(index, index, 1);
    asm.if_not_below(index, NATIVES, end);
    asm.pc(pc, index);
    asm.file_offset(place, pc);
    asm.if_equal(place, ANONYMOUS, is_v8s);
    asm.subtract(a, place, layout.built_ins.start);
    asm.if_not_below(a, layout.built_ins.end - layout.built_ins.start, next);

    // Code that has no frame, or only part of one, must not take its caller's function.
    asm.at(is_v8s);
    let fp = function;
    asm.fp(fp, index);
    asm.fp(a, index + 1);
    asm.if_equal(fp, a, no_function);
    asm.sp(a, index);
    asm.if_below(fp, a + 16, no_function);
    // Frames of other kinds have a small integer in place of the context.
    asm.load_u8(a, fp - 8);
    asm.and(a, a, 1);
    asm.if_equal(a, 0, no_function);
    asm.load(function, fp - 16);
    type_of(&mut asm, a, function, no_function);
    asm.subtract(a, a, layout.function_type);
    asm.if_not_below(a, FUNCTION_TYPES, no_function);
    asm.if_equal(index, 0, is_running);
    asm.subtract(pc, pc, 1);
    asm.at(is_running);
    asm.set(call, 0);
    find_call(
        &mut asm,
        layout.code,
        [function, pc],
        [code_data, call],
        text,
    );

    asm.at(each_function);
    asm.set(more, call);
    asm.if_equal(call, 0, outermost);
    asm.multiply(call, call, 16);
    asm.load(a, code_data + DATA_CALLS);
    asm.add(a, a, call - (16 - ARRAY_DATA));
    asm.load(call, a);
    call_of_position(&mut asm, call);
    // A function that is inlined into itself has no index. Others are weak references.
    asm.load_u32(a, a + 8);
    asm.if_equal(a, u64::from(u32::MAX), outermost);
    asm.multiply(a, a, 8);
    asm.load(shared, code_data + DATA_FUNCTIONS);
    asm.load_at(shared, shared, a + ARRAY_DATA);
    asm.and(shared, shared, !2);
    asm.go_to(chosen);
    asm.at(outermost);
    asm.load(shared, function + layout.function_shared);
    asm.at(chosen);
    add_function(&mut asm, layout, shared, text, no_function);
    asm.frame_at(ZERO, index);
    asm.if_not_equal(more, 0, each_function);
    asm.go_to(next);

    // Regular expressions and WebAssembly are anonymous code too, and keep their native frames.
    asm.at(no_function);
    asm.if_equal(place, ANONYMOUS, next);
    asm.frame_at(ZERO, index);
    asm.go_to(next);
    asm.finish(end, None)
}

/// Takes the parts of one string off `parts`. It is empty if a piece of it could not be read.
fn take_string(parts: &mut &[&[u8]]) -> Option<Vec<u8>> {
    let mut pieces = Vec::new();
    loop {
        match **parts {
            [[0, ..], ref rest @ ..] => {
                *parts = rest;
                let is_whole = pieces
                    .iter()
                    .rev()
                    .skip(1)
                    .all(|it: &Vec<u8>| !it.is_empty());
                return Some(if is_whole {
                    pieces.concat()
                } else {
                    Vec::new()
                });
            }
            [width, text, ref rest @ ..] => {
                *parts = rest;
                pieces.push(widened(text, number(width)));
            }
            _ => return None,
        }
    }
}

fn decode(mut parts: &[&[u8]]) -> Option<Vec<Function>> {
    let mut texts: Vec<_> = std::iter::from_fn(|| take_string(&mut parts))
        .take(3)
        .collect();
    let line = parts.first().map_or(0, |it| number(it) as u32);
    let script = texts
        .split_off(texts.len().min(2))
        .pop()
        .unwrap_or_default();
    let name = texts.iter().find(|it| !it.is_empty());
    let name = name.map_or(&b"<anonymous>"[..], |it| it);
    let path = script.strip_prefix(b"file://").unwrap_or(&script);
    let mut function = Function::in_file(name, path, line, Lines::Always(line));
    // Many functions have no name, or the same one.
    if let Some(start) = function
        .name
        .strip_suffix(')')
        .filter(|_| line != 0 && !path.is_empty())
    {
        function.name = format!("{start}:{line})").into();
    }
    Some(vec![function])
}

fn describe(image: &Image) -> Option<Description> {
    Some((recipe(&layout(image)?), Box::new(decode)))
}
