// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ruby 3.3 and 3.4, stripped or not.
//!
//! No symbol leads to a thread's frames, so its execution context is searched for among the
//! library's thread-local words. A name is a label, a file, a first line and two tables of lines.

use crate::{
    assembler::{Assembler, Label, Reg, ORIGIN, THREAD_POINTER},
    function::{number, Function, Lines},
    image::Image,
    runtime::{Description, Family},
};
use framewalk_unwind::recipe::Op;
use object::{elf, read::elf::ProgramHeader, LittleEndian as LE};

pub const FAMILY: Family = Family {
    language: "Ruby",
    program: "ruby",
    library: "libruby",
    symbol: "ruby_api_version",
    version: |image| version(image).map(|[major, minor]| format!("Ruby {major}.{minor}")),
    describe,
};

const CONTEXT_STACK: u64 = 0;
const CONTEXT_STACK_WORDS: u64 = 8;
const CONTEXT_FRAME: u64 = 16;
const CONTEXT_THREAD: u64 = 48;
const THREAD_CONTEXT: u64 = 48;
const FRAME_PC: u64 = 0;
const FRAME_CODE: u64 = 16;
const FRAME_ENVIRONMENT: u64 = 32;
const FRAME_SIZE: u64 = 56;
/// In the first word of the environment: the frame has a call of the loop to itself, and it is C's.
const FINISH: u64 = 0x20;
const C_FRAME: u64 = 0x80;
/// The bits of an object's first word that say what it is, and some of their values.
const TYPE: u64 = 0x1f;
const STRING: u64 = 0x05;
const INSTRUCTIONS_TYPE: u64 = 0xf01f;
const INSTRUCTIONS: u64 = 0x701a;
/// In that word, a string is not embedded, but an array is.
const USER_1: u64 = 1 << 13;
const STRING_LENGTH: u64 = 16;
const STRING_DATA: u64 = 24;
const ARRAY_EMBEDDED: u64 = 16;
const ARRAY_POINTER: u64 = 32;
const CODE_BODY: u64 = 16;
const BODY_WORDS: u64 = 4;
const BODY_INSTRUCTIONS: u64 = 8;
const BODY_PATH: u64 = 64;
const BODY_LABEL: u64 = 80;
const BODY_FIRST_LINE: u64 = 88;
/// An entry for each run of instructions, their number, and a bitmap of where the runs start.
const BODY_RUNS: u64 = 112;
const BODY_RUN_COUNT: u64 = 128;
const BODY_RUN_STARTS: u64 = 136;
const RUN_SIZE: usize = 12;
/// The bitmap has 7-bit ranks for the first words, nine in each of its own words. Each further 512
/// have a block, whose bits start at the third of its ten words.
const FIRST_WORDS: u64 = 54;
const FIRST_BYTES: usize = 48;
const BLOCK_BYTES: usize = 80;
/// Code with more runs has no lines, since its tables are hashed at each sample.
const MAX_RUNS: u64 = 1024;

fn version(image: &Image) -> Option<[u64; 2]> {
    let start = image.symbol("ruby_api_version")?.start;
    Some([image.integer(start, 4)?, image.integer(start + 4, 4)?])
}

/// Sets `block` to the address of the file's thread-local variables, and returns their size.
fn find_thread_locals(asm: &mut Assembler, image: &Image, [block, a]: [Reg; 2]) -> Option<u64> {
    let segment = image.segment(elf::PT_TLS)?;
    let (size, alignment) = (segment.p_memsz(LE), segment.p_align(LE).max(1));
    let kind = [elf::R_X86_64_DTPMOD64, elf::R_AARCH64_TLSDESC][usize::from(image.is_arm64)];
    match (image.relocations(kind).find(|it| it.1 == 0), image.is_arm64) {
        // The slot has the library's number, and glibc's thread a vector of blocks.
        (Some((slot, ..)), false) => {
            asm.load(a, ORIGIN + image.offset(slot));
            asm.multiply(a, a, 16);
            asm.load(block, THREAD_POINTER + 8);
            asm.load_at(block, block, a);
        }
        // The slot's second word is the distance from the thread pointer to a variable.
        (Some((slot, _, variable)), true) => {
            asm.load(a, ORIGIN + image.offset(slot).wrapping_add(8));
            asm.add(block, THREAD_POINTER, a - variable);
        }
        // A program's own are next to the thread pointer.
        (None, false) => asm.set(
            block,
            THREAD_POINTER - size.checked_next_multiple_of(alignment)?,
        ),
        (None, true) => asm.set(block, THREAD_POINTER + alignment.max(16)),
    }
    Some(size.min(1024))
}

/// Sets `frame` to the thread's newest and `bottom` to its oldest, or goes to `none`.
fn find_frames(
    asm: &mut Assembler,
    image: &Image,
    [frame, bottom]: [Reg; 2],
    none: Label,
) -> Option<()> {
    let ([block, offset, context, a], [each_word]) = (asm.registers(), asm.labels());
    let size = find_thread_locals(asm, image, [block, a])?;
    asm.at(each_word);
    asm.if_not_below(offset, size, none);
    asm.load_at(context, block, offset);
    asm.add(offset, offset, 8);
    asm.if_below(context, 1 << 16, each_word);
    asm.load(a, context + CONTEXT_THREAD);
    asm.load(a, a + THREAD_CONTEXT);
    asm.if_not_equal(a, context, each_word);
    asm.load(frame, context + CONTEXT_FRAME);
    asm.load(a, context + CONTEXT_STACK);
    asm.if_below(frame, a, each_word);
    asm.load(bottom, context + CONTEXT_STACK_WORDS);
    asm.if_not_below(bottom, 1 << 32, each_word);
    asm.multiply(bottom, bottom, 8);
    asm.add(bottom, bottom, a - FRAME_SIZE);
    asm.if_below(bottom, frame, each_word);
    Some(())
}

fn add_string(asm: &mut Assembler, [string, a]: [Reg; 2], fail: Label) {
    let [is_embedded, placed] = asm.labels();
    asm.load(a, string);
    asm.and(a, a, TYPE | USER_1);
    asm.if_equal(a, STRING, is_embedded);
    asm.if_not_equal(a, STRING | USER_1, fail);
    asm.load(a, string + STRING_LENGTH);
    asm.load(string, string + STRING_DATA);
    asm.go_to(placed);
    asm.at(is_embedded);
    asm.load(a, string + STRING_LENGTH);
    asm.add(string, string, STRING_DATA);
    asm.at(placed);
    asm.text(string, a);
}

/// Sets `path` to the string for the file of `body`, which can be the first of two in an array.
fn find_path(asm: &mut Assembler, body: Reg, [path, a]: [Reg; 2]) {
    let [is_embedded, found] = asm.labels();
    asm.load(path, body + BODY_PATH);
    asm.load(a, path);
    asm.and(a, a, TYPE);
    asm.if_equal(a, STRING, found);
    asm.load(a, path);
    asm.and(a, a, USER_1);
    asm.if_not_equal(a, 0, is_embedded);
    asm.load(path, path + ARRAY_POINTER);
    asm.subtract(path, path, ARRAY_EMBEDDED);
    asm.at(is_embedded);
    asm.load(path, path + ARRAY_EMBEDDED);
    asm.at(found);
}

fn add_line_tables(asm: &mut Assembler, body: Reg, [table, size]: [Reg; 2]) {
    let [is_short, sized, done] = asm.labels();
    asm.load_u32(size, body + BODY_RUN_COUNT);
    asm.if_not_below(size, MAX_RUNS, done);
    asm.multiply(size, size, RUN_SIZE as u64);
    asm.load(table, body + BODY_RUNS);
    asm.text(table, size);
    asm.load(table, body + BODY_RUN_STARTS);
    asm.if_equal(table, 0, done);
    asm.load_u32(size, body + BODY_WORDS);
    asm.if_below(size, FIRST_WORDS, is_short);
    asm.add(size, size, 511 - FIRST_WORDS);
    asm.shift_right(size, size, 9);
    asm.multiply(size, size, BLOCK_BYTES as u64);
    asm.add(size, size, FIRST_BYTES as u64);
    asm.go_to(sized);
    // A ninth of it, rounded up, in words.
    asm.at(is_short);
    asm.add(size, size, 8);
    asm.multiply(size, size, 57);
    asm.shift_right(size, size, 9);
    asm.multiply(size, size, 8);
    asm.at(sized);
    asm.text(table, size);
    asm.at(done);
}

fn recipe(image: &Image) -> Option<Vec<Op>> {
    let mut asm = Assembler::default();
    let [frame, bottom, flags, body, a, b] = asm.registers();
    let [each_frame, next, end, fail] = asm.labels();
    find_frames(&mut asm, image, [frame, bottom], end)?;
    // The loop has no symbol, but a table has the address of its code for each instruction.
    let pointers = image.words(image.section(".data.rel.ro")?)?;
    let function = image.function_with_most(pointers.into_iter(), 100)?;
    asm.interpreter_loop(&image.with_cold_part(function)?, a);

    // The oldest frame is a placeholder.
    asm.at(each_frame);
    asm.if_not_below(frame, bottom, end);
    asm.load(flags, frame + FRAME_ENVIRONMENT);
    asm.load(flags, flags);
    asm.and(a, flags, C_FRAME);
    asm.if_not_equal(a, 0, next);
    // A file that is being compiled has a frame without a pc.
    asm.load(a, frame + FRAME_PC);
    asm.if_equal(a, 0, next);
    asm.load(body, frame + FRAME_CODE);
    asm.load(a, body);
    asm.and(a, a, INSTRUCTIONS_TYPE);
    asm.if_not_equal(a, INSTRUCTIONS, fail);
    asm.load(body, body + CODE_BODY);
    asm.load(a, body + BODY_LABEL);
    add_string(&mut asm, [a, b], fail);
    find_path(&mut asm, body, [a, b]);
    add_string(&mut asm, [a, b], fail);
    asm.load_u32(a, body + BODY_FIRST_LINE);
    asm.number(a);
    add_line_tables(&mut asm, body, [a, b]);
    asm.load(a, frame + FRAME_PC);
    asm.load(b, body + BODY_INSTRUCTIONS);
    asm.subtract(a, a, b);
    asm.shift_right(a, a, 3);
    asm.frame(a);
    asm.and(a, flags, FINISH);
    asm.if_equal(a, 0, next);
    asm.end_of_call();
    asm.at(next);
    asm.add(frame, frame, FRAME_SIZE);
    asm.go_to(each_frame);
    Some(asm.finish(end, Some(fail)))
}

/// The words at which runs of instructions start.
fn run_starts(bitmap: &[u8]) -> Vec<u32> {
    let (first, blocks) = bitmap.split_at(bitmap.len().min(FIRST_BYTES));
    let words = first.chunks_exact(8).map(number);
    let ranks = words.flat_map(|word| (0..9).map(move |it| (word >> (7 * it)) & 127));
    let rises = ranks.scan(0, |last, rank| Some(rank > std::mem::replace(last, rank)));
    let bytes = blocks.chunks_exact(BLOCK_BYTES).flat_map(|it| &it[16..]);
    let bits = bytes.flat_map(|byte| (0..8).map(move |it| (byte >> it) & 1 != 0));
    rises
        .chain(bits)
        .zip(0..)
        .filter(|it| it.0)
        .map(|it| it.1)
        .collect()
}

fn decode(parts: &[&[u8]]) -> Option<Vec<Function>> {
    let (&[label, path, first_line], tables) = parts.split_first_chunk()?;
    let runs = tables
        .first()
        .copied()
        .unwrap_or_default()
        .chunks_exact(RUN_SIZE);
    let starts = tables.get(1).map_or(vec![0], |it| run_starts(it));
    // A frame's pc is past the start of its instruction, unless it has run none.
    let starts = starts
        .into_iter()
        .map(|it| if it == 0 { 0 } else { it + 1 });
    let lines = Lines::Table(starts.zip(runs.map(|it| number(&it[..4]) as u32)).collect());
    Some(vec![Function::in_file(
        label,
        path,
        number(first_line) as u32,
        lines,
    )])
}

fn describe(image: &Image) -> Option<Description> {
    matches!(version(image)?, [3, 3 | 4]).then_some(())?;
    Some((recipe(image)?, Box::new(decode)))
}
