// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! V8 as Node 18, 20 and 22 have it.
//!
//! Each JavaScript frame is a native frame, which has its function just below the frame pointer.
//! Objects move, so that is read at the sample. A name is a function's, with its script and the
//! line at which it starts. Functions that were inlined have no frame.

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

/// What differs between versions. V8 exports it for debuggers.
struct Layout {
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
    // With compressed pointers, all offsets differ.
    let is_known = matches!(version(image)?, [10, 2] | [11, 3] | [12, 4]);
    (is_known && constant("SmiShiftSize")? == 31).then_some(())?;
    // That code is far longer than anything else that has no unwind entry.
    let pairs = image
        .functions()
        .windows(2)
        .map(|it| it[0].end..it[1].start);
    let gap = pairs.max_by_key(|it| it.end.saturating_sub(it.start))?;
    Some(Layout {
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

/// Adds two parts for the string in `text.data`: the bytes of a character, and the characters.
fn add_string(asm: &mut Assembler, text: Text) {
    find_characters(asm, text);
    asm.number(text.width);
    asm.multiply(text.length, text.length, text.width);
    asm.text(text.data, text.length);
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

fn recipe(layout: &Layout) -> Vec<Op> {
    let mut asm = Assembler::default();
    let [index, place, fp, shared, script, scope, a, b, data, length, width, c, d] =
        asm.registers();
    let [next, is_v8s, built_in, named, no_function, end] = asm.labels();
    let text = Text {
        data,
        length,
        width,
        scratch: [c, d],
    };
    asm.set(index, u64::MAX);
    asm.at(next);
    asm.add(index, index, 1);
    asm.if_not_below(index, NATIVES, end);
    asm.pc(a, index);
    asm.file_offset(place, a);
    asm.if_equal(place, ANONYMOUS, is_v8s);
    asm.subtract(a, place, layout.built_ins.start);
    asm.if_not_below(a, layout.built_ins.end - layout.built_ins.start, next);

    // Code that has no frame, or only part of one, must not take its caller's function.
    asm.at(is_v8s);
    asm.fp(fp, index);
    asm.fp(a, index + 1);
    asm.if_equal(fp, a, no_function);
    asm.sp(a, index);
    asm.if_below(fp, a + 16, no_function);
    // Frames of other kinds have a small integer in place of the context.
    asm.load_u8(a, fp - 8);
    asm.and(a, a, 1);
    asm.if_equal(a, 0, no_function);
    asm.load(shared, fp - 16);
    type_of(&mut asm, a, shared, no_function);
    asm.subtract(a, a, layout.function_type);
    asm.if_not_below(a, FUNCTION_TYPES, no_function);
    asm.load(shared, shared + layout.function_shared);
    type_of(&mut asm, a, shared, no_function);
    asm.if_not_equal(a, layout.shared_type, no_function);
    asm.load(script, shared + SHARED_SCRIPT);
    type_of(&mut asm, a, script, no_function);
    asm.if_not_equal(a, layout.script_type, built_in);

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
    asm.load(scope, shared + SHARED_NAME);
    type_of(&mut asm, a, scope, no_function);
    asm.if_not_equal(a, layout.scope_type, no_function);
    add_names(&mut asm, scope, [a, b], text);
    asm.load(data, script + SCRIPT_NAME);
    add_string(&mut asm, text);
    add_line(&mut asm, script, a, text);
    asm.go_to(named);

    asm.at(built_in);
    asm.load(data, shared + SHARED_NAME);
    type_of(&mut asm, a, data, no_function);
    asm.if_not_below(a, STRING_TYPES, no_function);
    add_string(&mut asm, text);
    asm.at(named);
    asm.frame_at(ZERO, index);
    asm.go_to(next);

    // Regular expressions and WebAssembly are anonymous code too, and keep their native frames.
    asm.at(no_function);
    asm.if_equal(place, ANONYMOUS, next);
    asm.go_to(named);
    asm.finish(end, None)
}

fn decode(parts: &[&[u8]]) -> Option<Vec<Function>> {
    let pairs = parts.chunks_exact(2);
    let line = pairs.remainder().first().map_or(0, |it| number(it) as u32);
    let mut texts: Vec<_> = pairs.map(|it| widened(it[1], number(it[0]))).collect();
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
