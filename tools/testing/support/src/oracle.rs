// SPDX-License-Identifier: GPL-2.0

//! gimli as the oracle for DWARF CFI.
//!
//! Rules are compared by what they yield in a made-up world, where every register and every word
//! of memory has its own arbitrary value. So an expression is checked against gimli's evaluator.

use anyhow::{ensure, Result};
use framewalk_unwind::{
    compile,
    hosted::Hosted,
    rule::{Base, Expr, Index, Restore, Rule},
    table::Found,
    Address, FileOffset, Format, Machine, Options, Reg, SectionKind, Sections, Segment, Table,
};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EndianSlice, EvaluationResult, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The made-up world, with a task stopped at `pc`.
#[derive(Clone, Copy)]
pub struct World {
    pub machine: Machine,
    pub pc: u64,
}

impl World {
    pub fn memory(&self, address: u64) -> u64 {
        let address = self.machine.truncate(address);
        self.machine.truncate(
            (address ^ 0x5bd1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29),
        )
    }

    pub fn register(&self, number: u16) -> u64 {
        match number == u16::from(self.machine.pc_number()) {
            true => self.pc,
            false => self.memory(number.into()),
        }
    }

    /// The value of an expression, by the formula in its documentation.
    pub fn evaluate(&self, expr: &Expr, cfa: u64) -> u64 {
        let base = match expr.base {
            Base::Cfa => cfa,
            Base::Pc => self.pc,
            Base::Reg(reg) => self.register(reg.0.into()),
        };
        let index = match expr.index {
            Index::None => 0,
            Index::Reg(reg) => self.register(reg.0.into()),
            Index::PcAtLeast(byte) => (self.pc % 16 >= byte.into()).into(),
        };
        let load = |value: u64, really: bool| if really { self.memory(value) } else { value };
        let value = (base.wrapping_add(expr.bias as u64) >> expr.align << expr.align)
            .wrapping_add(index.wrapping_mul(expr.scale as u64))
            .wrapping_add(expr.offset as u64);
        let value = load(value, expr.load).wrapping_add(expr.addend as u64);
        self.machine
            .truncate(load(value, expr.reload).wrapping_add(expr.tail as u64))
    }

    /// The CFA and the return address by a rule.
    pub fn frame(&self, rule: &Rule) -> (u64, u64) {
        let cfa = self.evaluate(&rule.cfa, 0);
        (cfa, self.evaluate(&rule.ra, cfa))
    }

    /// A register of the caller by a rule.
    pub fn restored(&self, rule: &Rule, reg: Reg) -> Option<u64> {
        match rule.get(reg) {
            Restore::Same => Some(self.register(reg.0.into())),
            Restore::Lost => None,
            Restore::By(expr) => Some(self.evaluate(&expr, self.frame(rule).0)),
        }
    }

    fn run<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        code: &UnwindExpression<usize>,
        cfa: Option<u64>,
    ) -> Option<u64> {
        let encoding = gimli::Encoding {
            address_size: self.machine.word(),
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let mut evaluation = code.get(section).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(1000);
        cfa.inspect(|&cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.memory(address)))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)))
                }
                _ => return None,
            };
        }
        match evaluation.result().first()?.location {
            gimli::Location::Address { address } => Some(address),
            _ => None,
        }
    }

    /// A register of the caller by gimli's rule, which is `Undefined` where the CFI has none.
    fn expected<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        row: &UnwindTableRow<usize>,
        number: u16,
        cfa: u64,
    ) -> Option<u64> {
        let value = match row.register(Register(number)) {
            RegisterRule::Undefined | RegisterRule::SameValue => self.register(number),
            RegisterRule::Offset(offset) => self.memory(cfa.wrapping_add(offset as u64)),
            RegisterRule::ValOffset(offset) => cfa.wrapping_add(offset as u64),
            RegisterRule::Register(other) => self.register(other.0),
            RegisterRule::Expression(code) => self.memory(self.run(section, &code, Some(cfa))?),
            RegisterRule::ValExpression(code) => self.run(section, &code, Some(cfa))?,
            _ => return None,
        };
        Some(self.machine.truncate(value))
    }
}

/// The error where we and gimli both read a section, and differ.
#[derive(Debug)]
pub struct Disagreement(String);

impl std::fmt::Display for Disagreement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a comparison has covered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub rows: u64,
    pub unsupported: u64,
    /// Registers other than the return address that gimli restores and we do not.
    pub lost_registers: u64,
    /// The FDEs at which gimli gave up.
    pub refused: u64,
}

impl std::ops::AddAssign for Census {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.unsupported += other.unsupported;
        self.lost_registers += other.lost_registers;
        self.refused += other.refused;
    }
}

/// Compares our table for one DWARF format with gimli's rows: at the first and last byte of each
/// row, and in the number of bytes that have one.
pub fn compare(
    machine: Machine,
    code: &[Segment],
    sections: &Sections<&[u8]>,
    format: Format,
) -> Result<Census> {
    let table = compile::<Hosted>(
        machine,
        code,
        sections,
        Options {
            formats: &[format],
            strict: true,
        },
    )?;
    let mut comparison = Comparison {
        machine,
        format,
        code,
        table,
        census: Census::default(),
        rule: Rule::default(),
    };
    let vendor = if machine == Machine::Arm64 {
        gimli::Vendor::AArch64
    } else {
        gimli::Vendor::Default
    };
    macro_rules! compare {
        ($type:ident) => {{
            let given = sections.get(SectionKind::$type);
            let mut section = gimli::$type::new(given.bytes, LittleEndian);
            section.set_address_size(machine.word());
            section.set_vendor(vendor);
            comparison.section(
                &section,
                &BaseAddresses::default().set_eh_frame(given.address.0),
            )?
        }};
    }
    match format {
        Format::EhFrame => compare!(EhFrame),
        _ => compare!(DebugFrame),
    }
    Ok(comparison.census)
}

struct Comparison<'a> {
    machine: Machine,
    format: Format,
    code: &'a [Segment],
    table: Table<Hosted>,
    census: Census,
    rule: Rule,
}

impl Comparison<'_> {
    fn section<'a, S: UnwindSection<Slice<'a>>>(
        &mut self,
        section: &S,
        bases: &BaseAddresses,
    ) -> Result<()> {
        let (mut entries, mut fdes) = (section.entries(bases), Vec::new());
        while let Some(entry) = entries.next()? {
            if let CieOrFde::Fde(partial) = entry {
                fdes.push(partial.parse(S::cie_from_offset)?);
            }
        }
        // gimli does not expect the sizes that version 4 has, in .eh_frame too. And where addresses
        // are not words, we leave some functions out. So we do where they are indirect, for which
        // gimli takes the address of the pointer.
        let is_read_alike = |cie: &gimli::CommonInformationEntry<_>| {
            (cie.version() != 4 || self.format == Format::DebugFrame)
                && cie.address_size() == self.machine.word()
                && !cie.fde_address_encoding().is_some_and(|e| e.is_indirect())
        };
        ensure!(
            fdes.iter().all(|fde| is_read_alike(fde.cie())),
            "a CIE that gimli reads otherwise"
        );
        // gimli wraps the end of such a function around, and we put it at the end of the code.
        let in_code = |at: u64| self.code.iter().any(|s| s.tail(Address(at)).is_some());
        let mut wrapping = fdes
            .iter()
            .filter(|f| f.initial_address().checked_add(f.len()) != Some(f.end_address()));
        ensure!(
            !wrapping.any(|fde| in_code(fde.initial_address())),
            "a function runs past the last address"
        );
        // The linker leaves address 0 in the FDEs of functions that it has discarded.
        fdes.retain(|fde| fde.initial_address() != 0 && fde.initial_address() < fde.end_address());
        fdes.sort_by_key(|fde| fde.initial_address());

        let (mut context, mut done, mut bytes) = (UnwindContext::new(), 0, 0);
        for fde in fdes {
            let clip = |start: u64, end: u64| {
                let inside = |s: &Segment| {
                    s.tail(Address(start.max(done).max(s.address.0)))
                        .filter(|rest| rest.address.0 < end)
                };
                let parts = self.code.iter().filter_map(inside);
                parts
                    .map(|rest| Segment {
                        size: rest.size.min(end - rest.address.0),
                        ..rest
                    })
                    .collect::<Vec<_>>()
            };
            bytes += clip(fde.initial_address(), fde.end_address())
                .iter()
                .map(|part| part.size)
                .sum::<u64>();
            let mut checks = Vec::new();
            let rows = fde.rows(section, bases, &mut context).and_then(|mut rows| {
                while let Some(row) = rows.next_row()? {
                    checks.push((
                        clip(
                            row.start_address(),
                            row.end_address().min(fde.end_address()),
                        ),
                        row.clone(),
                    ));
                }
                Ok(())
            });
            self.census.refused += u64::from(rows.is_err());
            for (part, row) in checks
                .iter()
                .flat_map(|(parts, row)| parts.iter().map(move |part| (part, row)))
            {
                self.census.rows += 1;
                self.census.unsupported +=
                    u64::from(self.table.find(part.offset, &mut self.rule) == Found::Unsupported);
                for inside in [0, part.size - 1] {
                    let pc = part.address.plus(inside).0;
                    let checked = self.row(section, fde.cie(), row, pc, part.offset.plus(inside));
                    checked.map_err(|error| {
                        error.context(Disagreement(format!(
                            "at {pc:#x}: {row:x?} against {:x?}",
                            self.rule
                        )))
                    })?;
                }
            }
            done = done.max(fde.end_address());
        }

        let rows = self.table.row_starts().zip(self.table.row_starts().skip(1));
        let ours: u64 = rows
            .filter(|row| self.table.find(row.0, &mut self.rule) != Found::Nothing)
            .map(|(a, b)| b.0 - a.0)
            .sum();
        ensure!(
            ours == bytes,
            Disagreement(format!(
                "the table covers {ours} bytes, and the FDEs {bytes}"
            ))
        );
        Ok(())
    }

    fn row<'a>(
        &mut self,
        section: &impl UnwindSection<Slice<'a>>,
        cie: &gimli::CommonInformationEntry<Slice<'a>>,
        row: &UnwindTableRow<usize>,
        pc: u64,
        offset: FileOffset,
    ) -> Result<()> {
        let (world, ra) = (
            World {
                machine: self.machine,
                pc,
            },
            cie.return_address_register(),
        );
        match self.table.find(offset, &mut self.rule) {
            // The count of bytes shows a row that is lost.
            Found::Nothing => return Ok(()),
            Found::Unsupported => return Ok(()),
            Found::Outermost(_) => {
                ensure!(
                    row.register(ra) == RegisterRule::Undefined,
                    "not the outermost frame"
                );
                return Ok(());
            }
            Found::Rule(_) => {}
        }
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(world.register(register.0).wrapping_add(*offset as u64))
            }
            CfaRule::Expression(code) => world.run(section, code, None),
        };
        let (our_cfa, our_ra) = world.frame(&self.rule);
        ensure!(
            cfa.map(|cfa| self.machine.truncate(cfa)) == Some(our_cfa),
            "another CFA"
        );
        ensure!(
            world.expected(section, row, ra.0, our_cfa) == Some(our_ra),
            "another return address"
        );
        ensure!(
            self.rule.signal == cie.is_signal_trampoline(),
            "another kind of frame"
        );
        for reg in (0..self.machine.pc_number())
            .map(Reg)
            .filter(|reg| u16::from(reg.0) != ra.0)
        {
            match world.restored(&self.rule, reg) {
                None => {
                    self.census.lost_registers +=
                        u64::from(row.register(Register(reg.0.into())) != RegisterRule::Undefined)
                }
                ours => ensure!(
                    ours == world.expected(section, row, reg.0.into(), our_cfa),
                    "another {reg:?}"
                ),
            }
        }
        Ok(())
    }
}
