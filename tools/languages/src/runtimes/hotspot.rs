// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! HotSpot 17 and 21.
//!
//! Each Java frame is a native frame. An interpreted one has its method below the frame pointer. A
//! compiled one is found by its pc in the code cache, which also says what is inlined at each call.
//! A name is a class, a method, a file and a table of lines, for each of those.
//!
//! The JVM describes its structs for debuggers, in a table that it completes as it starts. So the
//! file tells where each offset will be, and the recipe reads it there.

use crate::{
    assembler::{Assembler, Label, Reg, Value, NATIVES, ORIGIN, ZERO},
    function::{moved, number, Function, Lines},
    image::Image,
    runtime::{Description, Family},
};
use framewalk_profile::profile::name;
use framewalk_unwind::recipe::Op;
use rustc_hash::FxHashMap;

pub const FAMILY: Family = Family {
    language: "Java",
    program: "java",
    library: "libjvm",
    symbol: "gHotSpotVMStructs",
    version: |image| Some(format!("HotSpot {}", version(image)?)),
    describe,
};

/// The bytes of a method's table of lines that are read. Other tables follow it.
const MAX_LINE_TABLE: u64 = 1024;
/// A position that has no line.
const NOWHERE: u64 = u32::MAX as u64;
/// A byte of a compressed number that is at least this is not its last.
const MORE: u64 = 192;

fn version(image: &Image) -> Option<u32> {
    let release = image.version_after("64-Bit Server VM (")?;
    release.split('.').next()?.parse().ok()
}

/// Writes the recipe, with fields by their names.
struct Writer<'a> {
    asm: Assembler,
    image: &'a Image<'a>,
    /// For `Type::field`: the offset in the file at which its own will be, or else its address.
    fields: FxHashMap<String, u64>,
    sizes: FxHashMap<String, u64>,
    /// What is added to each byte of a compressed number, so that none is 0.
    excess: u64,
    /// It is overwritten by each access to a field.
    offset: Reg,
}

/// The entries of a table of the JVM, of `N` words each, with their addresses.
fn entries<const N: usize>(image: &Image, symbol: &str) -> Option<Vec<(u64, [u64; N])>> {
    let start = *image.words(image.symbol(symbol)?)?.first()?;
    let addresses = (0..4096).map_while(|it| start.checked_add(8 * N as u64 * it));
    let entry = |at: u64| {
        Some((
            at,
            image
                .words(at..at.checked_add(8 * N as u64)?)?
                .try_into()
                .ok()?,
        ))
    };
    Some(
        addresses
            .map_while(entry)
            .take_while(|it: &(_, [_; N])| it.1[0] != 0)
            .collect(),
    )
}

impl<'a> Writer<'a> {
    fn new(image: &'a Image<'a>, excess: u64) -> Option<Self> {
        let field = |(at, [kind, field, _, is_static, _, address]): (u64, [u64; 6])| {
            let name = format!("{}::{}", image.text(kind)?, image.text(field)?);
            Some((
                name,
                image.offset(if is_static as u32 == 0 {
                    at + 32
                } else {
                    address
                }),
            ))
        };
        let size = |(_, [kind, .., size]): (u64, [u64; 5])| Some((image.text(kind)?, size));
        let mut asm = Assembler::default();
        let [offset] = asm.registers();
        Some(Self {
            fields: entries(image, "gHotSpotVMStructs")?
                .into_iter()
                .filter_map(field)
                .collect(),
            sizes: entries(image, "gHotSpotVMTypes")?
                .into_iter()
                .filter_map(size)
                .collect(),
            asm,
            image,
            excess,
            offset,
        })
    }

    /// Loads a static field, or the offset of another.
    fn global(&mut self, to: Reg, name: &str) -> Option<()> {
        self.asm.load(to, ORIGIN + *self.fields.get(name)?);
        Some(())
    }

    /// Loads a field of so many bytes.
    fn field(&mut self, to: Reg, object: Reg, name: &str, size: u8) -> Option<()> {
        self.global(self.offset, name)?;
        match size {
            2 => self.asm.load_u16_at(to, object, self.offset),
            4 => self.asm.load_u32_at(to, object, self.offset),
            _ => self.asm.load_at(to, object, self.offset),
        }
        Some(())
    }

    /// Sets `to` to where a field is, which is a struct or an array.
    fn inner(&mut self, to: Reg, object: Reg, name: &str) -> Option<()> {
        self.global(self.offset, name)?;
        self.asm.add(to, object, self.offset);
        Some(())
    }

    /// Sets `to` to the part of a compiled method whose distance is in a field.
    fn section(&mut self, to: Reg, blob: Reg, name: &str) -> Option<()> {
        self.field(to, blob, name, 4)?;
        self.asm.add(to, to, blob);
        Some(())
    }

    fn add_symbol(&mut self, [symbol, length]: [Reg; 2]) -> Option<()> {
        self.field(length, symbol, "Symbol::_length", 2)?;
        self.inner(symbol, symbol, "Symbol::_body")?;
        self.asm.text(symbol, length);
        Some(())
    }

    /// Adds the symbol with the index in `a` of a constant pool. That of index 0 is empty.
    fn add_constant(&mut self, pool: Reg, [a, b]: [Reg; 2]) -> Option<()> {
        self.asm.multiply(a, a, 8);
        self.asm
            .load_at(a, pool, a + *self.sizes.get("ConstantPool")?);
        self.add_symbol([a, b])
    }

    /// Adds the four parts for a method, given the `ConstMethod` with its bytecode.
    fn add_method(&mut self, code: Reg, [pool, a, b]: [Reg; 3]) -> Option<()> {
        let [has_none, sized] = self.asm.labels();
        self.field(pool, code, "ConstMethod::_constants", 8)?;
        self.field(a, pool, "ConstantPool::_pool_holder", 8)?;
        self.field(a, a, "Klass::_name", 8)?;
        self.add_symbol([a, b])?;
        self.field(a, code, "ConstMethod::_name_index", 2)?;
        self.add_constant(pool, [a, b])?;
        self.field(a, pool, "ConstantPool::_source_file_name_index", 2)?;
        self.add_constant(pool, [a, b])?;

        // The lowest bit of the flags says that a table of lines follows the bytecode.
        let flags = ["ConstMethod::_flags", "ConstMethod::_flags._flags"];
        self.field(
            b,
            code,
            flags.into_iter().find(|it| self.fields.contains_key(*it))?,
            2,
        )?;
        self.asm.and(b, b, 1);
        self.asm.if_equal(b, 0, has_none);
        self.field(a, code, "ConstMethod::_code_size", 2)?;
        self.asm.add(a, a, *self.sizes.get("ConstMethod")?);
        self.field(b, code, "ConstMethod::_constMethod_size", 4)?;
        self.asm.multiply(b, b, 8);
        self.asm.subtract(b, b, a);
        self.asm.add(a, a, code);
        self.asm.if_below(b, MAX_LINE_TABLE, sized);
        self.asm.set(b, MAX_LINE_TABLE);
        self.asm.at(has_none);
        self.asm.at(sized);
        self.asm.text(a, b);
        Some(())
    }

    /// Adds the interpreted frame with this index, unless it is being built or taken down.
    fn interpreted(
        &mut self,
        index: Reg,
        [fp, code, bytecode, a, b, c]: [Reg; 6],
        next: Label,
    ) -> Option<()> {
        let [saved, placed, hidden] = self.asm.labels();
        let (saved_bytecode, register) = if self.image.is_arm64 {
            (72, 22)
        } else {
            (64, 13)
        };
        self.asm.fp(fp, index);
        self.asm.fp(a, index + 1);
        self.asm.if_equal(fp, a, hidden);
        self.asm.sp(a, index);
        self.asm.if_below(fp, a + saved_bytecode, hidden);
        self.asm.load(code, fp - 24);
        self.field(code, code, "Method::_constMethod", 8)?;
        self.asm.if_equal(code, 0, hidden);
        self.field(b, code, "ConstMethod::_code_size", 2)?;
        let start: Value = code + *self.sizes.get("ConstMethod")?;
        // The running frame has the address of its bytecode in a register.
        self.asm.if_not_equal(index, 0, saved);
        self.asm.sampled_register(bytecode, register);
        self.asm.subtract(bytecode, bytecode, start);
        self.asm.if_below(bytecode, b, placed);
        self.asm.at(saved);
        self.asm.load(bytecode, fp - saved_bytecode);
        self.asm.subtract(bytecode, bytecode, start);
        self.asm.if_below(bytecode, b, placed);
        // A native method has none. If any other does not fit, this is no frame.
        self.asm.if_not_equal(b, 0, hidden);
        self.asm.at(placed);
        self.add_method(code, [a, b, c])?;
        self.asm.at(hidden);
        self.asm.frame_at(bytecode, index);
        self.asm.go_to(next);
        Some(())
    }

    /// Sets `blob` to the piece of the code cache that holds `pc`, or goes to `none`.
    fn find_blob(&mut self, blob: Reg, pc: Reg, [a, b]: [Reg; 2], none: Label) -> Option<()> {
        // These describe the heap of the last call.
        let [low, span, map, shift] = self.asm.registers();
        let [each_heap, in_heap, each_hop] = self.asm.labels();
        self.asm.subtract(a, pc, low);
        self.asm.if_below(a, span, in_heap);
        self.global(blob, "CodeCache::_heaps")?;
        self.field(b, blob, "GrowableArrayBase::_len", 4)?;
        self.field(blob, blob, "GrowableArray<int>::_data", 8)?;
        self.asm.multiply(b, b, 8);
        self.asm.at(each_heap);
        self.asm.set(span, 0);
        self.asm.if_equal(b, 0, none);
        self.asm.subtract(b, b, 8);
        self.asm.load_at(map, blob, b);
        self.field(shift, map, "CodeHeap::_log2_segment_size", 4)?;
        self.inner(a, map, "CodeHeap::_memory")?;
        self.field(low, a, "VirtualSpace::_low", 8)?;
        self.field(span, a, "VirtualSpace::_high", 8)?;
        self.asm.subtract(span, span, low);
        self.inner(map, map, "CodeHeap::_segmap")?;
        self.field(map, map, "VirtualSpace::_low", 8)?;
        self.asm.subtract(a, pc, low);
        self.asm.if_not_below(a, span, each_heap);

        // The map has a byte for each segment: how far to go back, or 255 if it is free.
        self.asm.at(in_heap);
        self.asm.shift_right(a, a, shift);
        self.asm.at(each_hop);
        self.asm.load_u8_at(b, map, a);
        self.asm.if_equal(b, 255, none);
        self.asm.subtract(a, a, b);
        self.asm.if_not_equal(b, 0, each_hop);
        self.asm.shift_left(a, a, shift);
        self.asm.add(blob, low, a + *self.sizes.get("HeapBlock")?);
        Some(())
    }

    /// Reads a compressed number at `stream`, and moves that past it.
    fn read_number(&mut self, to: Reg, stream: Reg, [byte, term, shift]: [Reg; 3]) {
        let [each_byte, done] = self.asm.labels();
        self.asm.set(to, 0);
        self.asm.set(shift, 0);
        self.asm.at(each_byte);
        self.asm.load_u8(byte, stream);
        self.asm.add(stream, stream, 1);
        self.asm.subtract(term, byte, self.excess);
        self.asm.shift_left(term, term, shift);
        self.asm.add(to, to, term);
        self.asm.add(shift, shift, 6);
        self.asm.if_below(byte, MORE, done);
        self.asm.if_below(shift, 30, each_byte);
        self.asm.at(done);
    }

    /// Sets `scope` to that of the call which returns to `pc`, or goes to `none`.
    fn find_scope(
        &mut self,
        scope: Reg,
        [blob, pc]: [Reg; 2],
        [low, high, a]: [Reg; 3],
        none: Label,
    ) -> Option<()> {
        let ([halve, lower, found], size) = (self.asm.labels(), *self.sizes.get("PcDesc")?);
        size.is_power_of_two().then_some(())?;
        self.field(a, blob, "CodeBlob::_code_begin", 8)?;
        self.asm.subtract(pc, pc, a);
        // The first entry stands for all that is before the code.
        self.section(low, blob, "nmethod::_scopes_pcs_offset")?;
        self.asm.add(low, low, size);
        self.section(high, blob, "nmethod::_dependencies_offset")?;
        self.asm.at(halve);
        self.asm.if_not_below(low, high, none);
        self.asm.subtract(scope, high, low);
        self.asm.shift_right(scope, scope, 1);
        self.asm.and(scope, scope, !(size - 1));
        self.asm.add(scope, scope, low);
        self.field(a, scope, "PcDesc::_pc_offset", 4)?;
        self.asm.if_equal(a, pc, found);
        self.asm.if_below(pc, a, lower);
        self.asm.add(low, scope, size);
        self.asm.go_to(halve);
        self.asm.at(lower);
        self.asm.set(high, scope);
        self.asm.go_to(halve);
        self.asm.at(found);
        self.field(scope, scope, "PcDesc::_scope_decode_offset", 4)?;
        self.asm.if_equal(scope, 0, none);
        Some(())
    }

    /// Adds the name for a pc in a compiled method. Only calls say what is inlined there.
    fn compiled(
        &mut self,
        index: Reg,
        [blob, pc, code, a, b, c]: [Reg; 6],
        named: Label,
    ) -> Option<()> {
        let ([scope, stream], [is_caller, each_scope, alone]) =
            (self.asm.registers(), self.asm.labels());
        self.asm.if_not_equal(index, 0, is_caller);
        self.asm.set(pc, 0);
        self.asm.at(is_caller);
        // The JVM never gives the number of a compilation again.
        self.field(a, blob, "nmethod::_compile_id", 4)?;
        self.asm.add(b, pc, blob);
        self.asm.recall(a, b, named);
        self.asm.if_equal(pc, 0, alone);
        self.find_scope(scope, [blob, pc], [a, b, c], alone)?;

        // A scope has its caller's, the number of its method from 1 on, and its bytecode's from -1.
        self.asm.at(each_scope);
        self.field(stream, blob, "CompiledMethod::_scopes_data_begin", 8)?;
        self.asm.add(stream, stream, scope);
        for to in [scope, code, pc] {
            self.read_number(to, stream, [a, b, c]);
        }
        self.section(a, blob, "nmethod::_metadata_offset")?;
        self.asm.multiply(code, code, 8);
        self.asm.load_at(code, a, code - 8);
        self.field(code, code, "Method::_constMethod", 8)?;
        self.add_method(code, [a, b, c])?;
        self.asm.number(pc - 1);
        self.asm.if_not_equal(scope, 0, each_scope);
        self.asm.go_to(named);

        self.asm.at(alone);
        self.field(code, blob, "CompiledMethod::_method", 8)?;
        self.field(code, code, "Method::_constMethod", 8)?;
        self.add_method(code, [a, b, c])?;
        self.asm.number(NOWHERE);
        self.asm.go_to(named);
        Some(())
    }

    fn recipe(mut self) -> Option<Vec<Op>> {
        let [index, pc, blob, a, b, c, d] = self.asm.registers();
        let [cache, cache_size, interpreter, interpreter_size, entry] = self.asm.registers();
        let [next, is_compiled, is_method, each_byte, named, end] = self.asm.labels();
        self.global(cache, "CodeCache::_low_bound")?;
        self.global(cache_size, "CodeCache::_high_bound")?;
        self.asm.subtract(cache_size, cache_size, cache);
        self.global(a, "AbstractInterpreter::_code")?;
        self.asm.if_equal(a, 0, end);
        self.field(interpreter, a, "StubQueue::_stub_buffer", 8)?;
        self.field(interpreter_size, a, "StubQueue::_buffer_limit", 4)?;
        self.global(entry, "StubRoutines::_call_stub_return_address")?;

        self.asm.set(index, u64::MAX);
        self.asm.at(next);
        self.asm.add(index, index, 1);
        self.asm.if_not_below(index, NATIVES, end);
        self.asm.pc(pc, index);
        self.asm.subtract(a, pc, cache);
        self.asm.if_not_below(a, cache_size, next);
        self.asm.if_equal(pc, entry, named);
        self.asm.subtract(a, pc, interpreter);
        self.asm.if_not_below(a, interpreter_size, is_compiled);
        self.interpreted(index, [pc, blob, a, b, c, d], next)?;

        self.asm.at(is_compiled);
        self.find_blob(blob, pc, [a, b], next)?;
        self.field(a, blob, "CodeBlob::_name", 8)?;
        self.asm.load(b, a);
        self.asm.if_equal(b, number(b"nmethod\0"), is_method);
        self.asm.if_equal(b, number(b"native n"), is_method);
        // Any other code is a stub, whose name ends at a null byte.
        self.asm.set(b, u64::MAX);
        self.asm.at(each_byte);
        self.asm.add(b, b, 1);
        self.asm.load_u8_at(c, a, b);
        self.asm.if_not_equal(c, 0, each_byte);
        self.asm.text(a, b);
        self.asm.at(named);
        self.asm.frame_at(ZERO, index);
        self.asm.go_to(next);
        self.asm.at(is_method);
        self.compiled(index, [blob, pc, a, b, c, d], named)?;
        Some(self.asm.finish(end, None))
    }
}

/// A table has a byte for each change of the bytecode's index and the line, or 255 and two
/// compressed numbers. Returns whether it has its end too.
fn line_table(table: &[u8], excess: u64) -> Option<Vec<(u32, u32)>> {
    let (mut bytes, mut lines, mut last) = (table.iter().copied(), Vec::new(), (0, 0));
    loop {
        let mut changes = match bytes.next()? {
            0 => break,
            255 => None,
            byte => Some([byte >> 3, byte & 7].map(i64::from)),
        };
        let mut signed = || {
            let mut sum = 0u64;
            for shift in [0, 6, 12, 18, 24] {
                let byte = u64::from(bytes.next()?);
                sum += byte.checked_sub(excess)? << shift;
                if byte < MORE {
                    break;
                }
            }
            Some((sum >> 1) as i64 ^ -((sum & 1) as i64))
        };
        let [index, line] = changes.take().or_else(|| Some([signed()?, signed()?]))?;
        last = (moved(last.0, index), moved(last.1, line));
        lines.push(last);
    }
    lines.sort_by_key(|it| it.0);
    lines.push((1 << 16, 0));
    Some(lines)
}

fn decode(parts: &[&[u8]], excess: u64) -> Option<Vec<Function>> {
    if let [stub] = parts {
        let name = [b"[stub] ", *stub].concat();
        return Some(vec![Function::in_file(&name, b"", 0, Lines::Always(0))]);
    }
    let method = |parts: &[&[u8]]| {
        let (&[class, method, file, table], index) = parts.split_first_chunk()?;
        // A symbol whose page is not in memory has the length 0.
        (!class.is_empty() && !method.is_empty()).then_some(())?;
        let table = line_table(table, excess).unwrap_or_default();
        let start_line = table.iter().map(|it| it.1).filter(|&it| it != 0).min();
        let package = &class[..class
            .iter()
            .rposition(|&it| it == b'/')
            .map_or(0, |it| it + 1)];
        let (class, lines) = (name(class).replace('/', "."), Lines::Table(table));
        Some(Function {
            name: format!("{class}.{}", name(method)).into(),
            source: name(if file.is_empty() {
                Vec::new()
            } else {
                [package, file].concat()
            }),
            start_line: start_line.unwrap_or(0),
            lines: match index {
                [index] => Lines::Always(lines.at(number(index) as u32)),
                _ => lines,
            },
        })
    };
    parts.chunks(5).map(method).collect()
}

fn describe(image: &Image) -> Option<Description> {
    let excess = match version(image)? {
        17 => 0,
        21 => 1,
        _ => return None,
    };
    let decoder = Box::new(move |parts: &[&[u8]]| decode(parts, excess));
    Some((Writer::new(image, excess)?.recipe()?, decoder))
}
