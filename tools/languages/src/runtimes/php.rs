// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PHP 8, as it is built without threads. It is the shortest of these files, and one to copy.
//!
//! `executor_globals` has the newest frame, and each frame the one before. A name is a class, a
//! function, a file and a first line.

use crate::{
    assembler::{Assembler, Reg},
    function::{number, Function, Lines},
    image::Image,
    runtime::{Description, Family},
};
use framewalk_profile::profile::name;
use framewalk_unwind::recipe::Op;

pub const FAMILY: Family = Family {
    language: "PHP",
    program: "php",
    library: "libphp",
    symbol: "zend_get_executed_lineno",
    version: |image| match layout(image) {
        Some(layout) => Some(format!("PHP {}", layout.version)),
        None => Some(format!("PHP with the API {}", image.version_after("API")?)),
    },
    describe,
};

/// The offsets that differ between versions.
struct Layout {
    version: &'static str,
    /// As `php -i` shows it for extensions.
    api: &'static str,
    globals_frame: u64,
    /// The number of its instructions.
    function_length: u64,
    function_instructions: u64,
    /// The first line follows it.
    function_file: u64,
}

const fn version(version: &'static str, api: &'static str, offsets: [u64; 4]) -> Layout {
    let [globals_frame, function_length, function_instructions, function_file] = offsets;
    Layout {
        version,
        api,
        globals_frame,
        function_length,
        function_instructions,
        function_file,
    }
}

const LAYOUTS: [Layout; 6] = [
    version("8.0", "20200930,NTS", [488, 68, 72, 144]),
    version("8.1", "20210902,NTS", [488, 68, 72, 144]),
    version("8.2", "20220829,NTS", [488, 80, 88, 152]),
    version("8.3", "20230831,NTS", [488, 76, 80, 144]),
    version("8.4", "20240924,NTS", [488, 96, 104, 168]),
    version("8.5", "20250925,NTS", [512, 96, 104, 168]),
];

const FRAME_INSTRUCTION: u64 = 0;
const FRAME_FUNCTION: u64 = 24;
const FRAME_FLAGS: u64 = 40;
const FRAME_PREVIOUS: u64 = 48;
/// In the flags: the frame has a call of the loop to itself.
const CALL_TOP: u64 = 1 << 17;
const FUNCTION_KIND: u64 = 0;
/// The kinds of function. The third is the code of `eval`.
const BUILT_IN: u64 = 1;
const KINDS: u64 = 4;
const FUNCTION_NAME: u64 = 8;
const FUNCTION_CLASS: u64 = 16;
const CLASS_NAME: u64 = 8;
const INSTRUCTION_SIZE: u64 = 32;
const INSTRUCTION_LINE: u64 = 24;
const STRING_LENGTH: u64 = 16;
const STRING_DATA: u64 = 24;

fn layout(image: &Image) -> Option<&'static Layout> {
    let api = image.version_after("API")?;
    LAYOUTS.iter().find(|it| api.starts_with(it.api))
}

/// Adds the string that `string` points to, or an empty one for null.
fn add_string(asm: &mut Assembler, string: Reg, length: Reg) {
    asm.load(length, string + STRING_LENGTH);
    asm.add(string, string, STRING_DATA);
    asm.text(string, length);
}

fn recipe(image: &Image, layout: &Layout) -> Option<Vec<Op>> {
    let mut asm = Assembler::default();
    let [frame, function, kind, running, a, b] = asm.registers();
    let [each_frame, is_named, in_script, has_line, saved, next, end, fail] = asm.labels();
    asm.address_of(a, image.variable("executor_globals")?);
    asm.load(frame, a + layout.globals_frame);
    asm.if_equal(frame, 0, end);
    asm.interpreter_loop(&image.with_cold_part(image.symbol("execute_ex")?)?, a);
    // The loop keeps the running instruction in r15 or x28, and saves it only before some calls.
    asm.sampled_register(running, if image.is_arm64 { 28 } else { 15 });

    asm.at(each_frame);
    asm.load(function, frame + FRAME_FUNCTION);
    asm.if_equal(function, 0, next);
    asm.load_u8(kind, function + FUNCTION_KIND);
    asm.subtract(a, kind, 1);
    asm.if_not_below(a, KINDS, fail);
    // A nameless built-in is the bottom of a fiber, which has a native stack of its own.
    asm.load(a, function + FUNCTION_NAME);
    asm.if_not_equal(a, 0, is_named);
    asm.if_equal(kind, BUILT_IN, end);
    asm.at(is_named);
    add_string(&mut asm, a, b);
    asm.load(a, function + FUNCTION_CLASS);
    asm.load(a, a + CLASS_NAME);
    add_string(&mut asm, a, b);
    asm.if_not_equal(kind, BUILT_IN, in_script);
    asm.frame(a);
    asm.set(running, 0);
    asm.go_to(next);

    asm.at(in_script);
    asm.load(a, function + layout.function_file);
    add_string(&mut asm, a, b);
    asm.load_u32(a, function + (layout.function_file + 8));
    asm.number(a);
    asm.if_equal(running, 0, saved);
    asm.load(a, function + layout.function_instructions);
    asm.subtract(a, running, a);
    asm.load_u32(b, function + layout.function_length);
    asm.multiply(b, b, INSTRUCTION_SIZE);
    asm.if_not_below(a, b, saved);
    asm.and(a, a, INSTRUCTION_SIZE - 1);
    asm.if_equal(a, 0, has_line);
    asm.at(saved);
    asm.load(running, frame + FRAME_INSTRUCTION);
    asm.at(has_line);
    asm.load_u32(a, running + INSTRUCTION_LINE);
    asm.frame(a);
    asm.set(running, 0);
    asm.load_u32(a, frame + FRAME_FLAGS);
    asm.and(a, a, CALL_TOP);
    asm.if_equal(a, 0, next);
    asm.end_of_call();

    asm.at(next);
    asm.load(frame, frame + FRAME_PREVIOUS);
    asm.if_not_equal(frame, 0, each_frame);
    Some(asm.finish(end, Some(fail)))
}

fn decode(parts: &[&[u8]]) -> Option<Vec<Function>> {
    let (&[own, class], place) = parts.split_first_chunk()?;
    // The name of an anonymous class goes on after a null byte.
    let class = class.split(|&byte| byte == 0).next()?;
    let whole = match (own, class) {
        (b"", _) => b"{main}".into(),
        (_, b"") => own.into(),
        _ => [class, b"::", own].concat(),
    };
    let (file, first_line, lines) = match *place {
        [file, line] => (file, number(line) as u32, Lines::SameAsPosition),
        _ => (&[][..], 0, Lines::Always(0)),
    };
    let mut function = Function::in_file(&whole, file, first_line, lines);
    // Classes and named functions are known throughout a program.
    if !own.is_empty() && (!class.is_empty() || !own.ends_with(b"{closure}")) {
        function.name = name(whole);
    }
    Some(vec![function])
}

fn describe(image: &Image) -> Option<Description> {
    Some((recipe(image, layout(image)?)?, Box::new(decode)))
}
