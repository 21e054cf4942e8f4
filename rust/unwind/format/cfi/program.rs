// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running call frame instructions (`DW_CFA_*`).

use super::{
    address::Address,
    entry::{Cie, Entries, Fde},
    env::{Buffer, Env},
    error::Result,
    expr::reduce,
    limits,
    machine::Machine,
    reader::Reader,
    row::{Row, Sink},
    rule::{Base, Expr, Restore, Rule},
    Context,
};

const NOP: u8 = 0x00;
const SET_LOC: u8 = 0x01;
const ADVANCE_LOC1: u8 = 0x02;
const ADVANCE_LOC2: u8 = 0x03;
const ADVANCE_LOC4: u8 = 0x04;
const OFFSET_EXTENDED: u8 = 0x05;
const RESTORE_EXTENDED: u8 = 0x06;
const UNDEFINED: u8 = 0x07;
const SAME_VALUE: u8 = 0x08;
const REGISTER: u8 = 0x09;
const REMEMBER_STATE: u8 = 0x0a;
const RESTORE_STATE: u8 = 0x0b;
const DEF_CFA: u8 = 0x0c;
const DEF_CFA_REGISTER: u8 = 0x0d;
const DEF_CFA_OFFSET: u8 = 0x0e;
const DEF_CFA_EXPRESSION: u8 = 0x0f;
const EXPRESSION: u8 = 0x10;
const OFFSET_EXTENDED_SF: u8 = 0x11;
const DEF_CFA_SF: u8 = 0x12;
const DEF_CFA_OFFSET_SF: u8 = 0x13;
const VAL_OFFSET: u8 = 0x14;
const VAL_OFFSET_SF: u8 = 0x15;
const VAL_EXPRESSION: u8 = 0x16;
const NEGATE_RA_STATE_WITH_PC: u8 = 0x2c;
const NEGATE_RA_STATE: u8 = 0x2d;
const GNU_ARGS_SIZE: u8 = 0x2e;
const GNU_NEGATIVE_OFFSET_EXTENDED: u8 = 0x2f;
/// These three have an operand in their low six bits.
const ADVANCE_LOC: u8 = 0x40;
const OFFSET: u8 = 0x80;
const RESTORE: u8 = 0xc0;

/// What an instruction says about a column.
#[derive(Clone, Copy)]
enum Column {
    Same,
    Undefined,
    /// `None` if it has no closed form.
    By(Option<Expr>),
}

/// Whether `rule.ra` means anything.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ra {
    Known,
    Undefined,
    Unsupported,
}

/// One row of DWARF's table.
#[derive(Clone, Copy)]
pub(super) struct State {
    rule: Rule,
    ra: Ra,
    cfa_known: bool,
    cfa_is_expression: bool,
    /// Outlives an expression: hand-written CFI goes back to it with `def_cfa_register` alone.
    cfa_offset: i64,
    cfa_column: u64,
}

impl State {
    const BLANK: Self = Self {
        rule: Rule::BLANK,
        ra: Ra::Unsupported,
        cfa_known: false,
        cfa_is_expression: false,
        cfa_offset: 0,
        cfa_column: u64::MAX,
    };

    #[inline]
    fn assign(&mut self, other: &Self) {
        self.rule.assign(&other.rule);
        self.ra = other.ra;
        self.cfa_known = other.cfa_known;
        self.cfa_is_expression = other.cfa_is_expression;
        self.cfa_offset = other.cfa_offset;
        self.cfa_column = other.cfa_column;
    }

    /// Copies it to `states[index]`, which may be just past the end.
    #[inline]
    pub(super) fn store<E: Env>(&self, states: &mut E::Vec<Self>, index: usize) -> Result {
        match states.get_mut(index) {
            Some(slot) => slot.assign(self),
            None => self.append::<E>(states)?,
        }
        Ok(())
    }

    /// Not inlined, so that the copy is on the stack only for this moment.
    #[inline(never)]
    fn append<E: Env>(&self, states: &mut E::Vec<Self>) -> Result {
        states.push(*self)
    }

    #[inline]
    fn set_cfa(&mut self, cfa: Option<Expr>) {
        self.cfa_known = cfa.is_some();
        self.rule.cfa = cfa.unwrap_or(self.rule.cfa);
    }
}

impl Default for State {
    #[inline]
    fn default() -> Self {
        Self::BLANK
    }
}

/// What an instruction leaves for its caller to do.
enum Effect {
    None,
    MoveTo(Address),
    Remember,
}

#[inline(always)]
fn advance(cie: &Cie, at: Address, delta: u64) -> Option<Effect> {
    let next = at.0.checked_add(delta.checked_mul(cie.code_factor)?)?;
    Some(Effect::MoveTo(Address(next)))
}

/// Runs the instructions of one section.
pub(super) struct Interpreter<'a, E: Env> {
    entries: Entries<'a>,
    machine: Machine,
    state: &'a mut State,
    /// Only the CFA's offset has changed since the last row.
    only_shifted: bool,
    remembered: E::Vec<State>,
    depth: usize,
}

impl<'a, E: Env> Interpreter<'a, E> {
    pub(super) fn new(entries: Entries<'a>, state: &'a mut State) -> Self {
        Self {
            entries,
            machine: entries.pointers.machine,
            state,
            only_shifted: false,
            remembered: Default::default(),
            depth: 0,
        }
    }

    /// Runs a CIE's instructions, and returns whether they are supported, and the state after them.
    #[inline(never)]
    pub(super) fn run_cie(
        &mut self,
        cie: &Cie,
        mut code: Reader<'_>,
        context: &mut Context<E>,
    ) -> Result<(bool, &State)> {
        self.state.assign(&State::BLANK);
        self.state.rule.signal = cie.signal;
        self.depth = 0;
        self.set(cie, cie.ra_column, Column::Same);
        context.budget.spend(code.0.len())?;
        while let Some(op) = code.u8() {
            context.budget.spend(1)?;
            match self.execute(op, &mut code, cie, None, Address(0)) {
                Some(Effect::None) => {}
                Some(Effect::Remember) => self.remember()?,
                Some(Effect::MoveTo(_)) | None => return Ok((false, self.state)),
            }
        }
        Ok((true, self.state))
    }

    /// Gives `sink` the rows of one function. From a bad instruction on, it is unsupported.
    #[inline]
    pub(super) fn run_fde(
        &mut self,
        cie: &Cie,
        initial: Option<&State>,
        fde: Fde<'_>,
        context: &mut Context<E>,
        sink: &mut impl Sink,
    ) -> Result {
        let Some(initial) = initial else {
            return sink.row(fde.code, Row::Unsupported);
        };
        self.state.assign(initial);
        self.only_shifted = false;
        self.depth = 0;

        let (mut at, end, mut code) = (fde.code.start, fde.code.end, fde.instructions);
        context.budget.spend(code.0.len())?;
        while at < end {
            context.budget.spend(1)?;
            let effect = match code.u8() {
                // Tests for the commonest are predicted better than the jump in `execute`.
                Some(op @ ADVANCE_LOC..OFFSET) => advance(cie, at, (op & 0x3f).into()),
                Some(DEF_CFA_OFFSET) => code.uleb().map(|offset| {
                    self.shift_cfa(offset as i64);
                    Effect::None
                }),
                Some(op) => self.execute(op, &mut code, cie, Some(initial), at),
                None => Some(Effect::MoveTo(end)),
            };
            match effect {
                Some(Effect::None) => {}
                Some(Effect::Remember) => self.remember()?,
                Some(Effect::MoveTo(next)) if next == at => {}
                Some(Effect::MoveTo(next)) if next > at => {
                    sink.row(at..next.min(end), self.row())?;
                    at = next;
                }
                Some(Effect::MoveTo(_)) | None => return sink.row(at..end, Row::Unsupported),
            }
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self) -> Row<'_> {
        let usable = self.state.ra == Ra::Known && self.state.cfa_known;
        let shifted = core::mem::replace(&mut self.only_shifted, usable);
        match self.state.ra {
            Ra::Undefined => Row::Outermost,
            _ if !usable => Row::Unsupported,
            _ if shifted => Row::Shifted(&self.state.rule),
            _ => Row::Unwind(&self.state.rule),
        }
    }

    fn remember(&mut self) -> Result {
        self.state.store::<E>(&mut self.remembered, self.depth)?;
        self.depth = self.depth.wrapping_add(1);
        Ok(())
    }

    #[inline(always)]
    fn set(&mut self, cie: &Cie, column: u64, to: Column) {
        let reg = self.machine.register(column);
        if column == cie.ra_column {
            let expr = match to {
                Column::Same => reg.map(|reg| Expr::reg(reg, 0)),
                Column::Undefined => None,
                Column::By(expr) => expr,
            };
            self.state.rule.ra = expr.unwrap_or(self.state.rule.ra);
            self.state.ra = match (to, expr) {
                (Column::Undefined, _) => Ra::Undefined,
                (_, Some(_)) => Ra::Known,
                (_, None) => Ra::Unsupported,
            };
        } else if let Some(reg) = reg {
            let restore = match to {
                Column::Same => Restore::Same,
                Column::By(Some(expr)) => Restore::By(expr),
                Column::Undefined | Column::By(None) => Restore::Lost,
            };
            self.state.rule.set(reg, restore);
        } else {
            return;
        }
        self.only_shifted = false;
    }

    #[inline]
    fn restore(&mut self, cie: &Cie, column: u64, initial: &State) {
        if column == cie.ra_column {
            (self.state.ra, self.state.rule.ra) = (initial.ra, initial.rule.ra);
        } else if let Some(reg) = self.machine.register(column) {
            self.state.rule.set(reg, initial.rule.get(reg));
        }
        self.only_shifted = false;
    }

    #[inline]
    fn define_cfa(&mut self, column: u64, offset: i64) {
        (self.state.cfa_column, self.state.cfa_offset) = (column, offset);
        self.state.cfa_is_expression = false;
        let parts = self.machine.register(column).zip(offset.try_into().ok());
        self.state
            .set_cfa(parts.map(|(reg, offset)| Expr::reg(reg, offset)));
    }

    #[inline]
    fn shift_cfa(&mut self, offset: i64) {
        self.state.cfa_offset = offset;
        match i32::try_from(offset) {
            _ if self.state.cfa_is_expression => {}
            Ok(offset) if self.state.cfa_known => self.state.rule.cfa.offset = offset,
            _ => self.define_cfa(self.state.cfa_column, offset),
        }
    }

    /// Runs one instruction at the location `at`. Returns `None` if it is cut short or unknown.
    #[inline(always)]
    fn execute(
        &mut self,
        op: u8,
        code: &mut Reader<'_>,
        cie: &Cie,
        initial: Option<&State>,
        at: Address,
    ) -> Option<Effect> {
        let machine = self.machine;
        let advance = |delta: u64| advance(cie, at, delta);
        let scaled = |factored: i64| factored.wrapping_mul(cie.data_factor);
        let relative =
            |factored: i64| Some(Expr::new(Base::Cfa, scaled(factored).try_into().ok()?));
        let saved = |factored: i64| Column::By(relative(factored).and_then(Expr::deref));
        let expression = |code: &mut Reader<'_>, first: Option<Expr>| {
            let length = code.uleb()?;
            Some(reduce(code.take(length)?, machine, first))
        };
        let cfa = Some(Expr::new(Base::Cfa, 0));
        let operand = u64::from(op & 0x3f);

        match op {
            ADVANCE_LOC..OFFSET => return advance(operand),
            ADVANCE_LOC1 => return advance(code.unsigned(1)?),
            ADVANCE_LOC2 => return advance(code.unsigned(2)?),
            ADVANCE_LOC4 => return advance(code.unsigned(4)?),
            SET_LOC => return self.entries.code_address(code, cie).map(Effect::MoveTo),

            OFFSET..RESTORE => self.set(cie, operand, saved(code.uleb()? as i64)),
            OFFSET_EXTENDED => self.set(cie, code.uleb()?, saved(code.uleb()? as i64)),
            OFFSET_EXTENDED_SF => self.set(cie, code.uleb()?, saved(code.sleb()?)),
            GNU_NEGATIVE_OFFSET_EXTENDED => {
                self.set(cie, code.uleb()?, saved(code.uleb()?.wrapping_neg() as i64))
            }
            VAL_OFFSET => self.set(cie, code.uleb()?, Column::By(relative(code.uleb()? as i64))),
            VAL_OFFSET_SF => self.set(cie, code.uleb()?, Column::By(relative(code.sleb()?))),
            UNDEFINED => self.set(cie, code.uleb()?, Column::Undefined),
            SAME_VALUE => self.set(cie, code.uleb()?, Column::Same),
            REGISTER => {
                let (column, holder) = (code.uleb()?, machine.register(code.uleb()?));
                self.set(cie, column, Column::By(holder.map(|reg| Expr::reg(reg, 0))));
            }
            EXPRESSION => {
                let (column, address) = (code.uleb()?, expression(code, cfa)?);
                self.set(cie, column, Column::By(address.and_then(Expr::deref)));
            }
            VAL_EXPRESSION => self.set(cie, code.uleb()?, Column::By(expression(code, cfa)?)),
            RESTORE.. => self.restore(cie, operand, initial?),
            RESTORE_EXTENDED => self.restore(cie, code.uleb()?, initial?),

            DEF_CFA_OFFSET => self.shift_cfa(code.uleb()? as i64),
            DEF_CFA_OFFSET_SF => self.shift_cfa(scaled(code.sleb()?)),
            DEF_CFA | DEF_CFA_SF | DEF_CFA_REGISTER => {
                let column = code.uleb()?;
                let offset = match op {
                    DEF_CFA => code.uleb()? as i64,
                    DEF_CFA_SF => scaled(code.sleb()?),
                    _ => self.state.cfa_offset,
                };
                self.define_cfa(column, offset);
                self.only_shifted = false;
            }
            DEF_CFA_EXPRESSION => {
                self.state.set_cfa(expression(code, None)?);
                self.state.cfa_is_expression = true;
                self.only_shifted = false;
            }

            REMEMBER_STATE => return (self.depth < limits::NESTING).then_some(Effect::Remember),
            RESTORE_STATE => {
                self.depth = self.depth.checked_sub(1)?;
                self.state.assign(self.remembered.get(self.depth)?);
                self.only_shifted = false;
            }

            GNU_ARGS_SIZE => drop(code.uleb()?),
            // Every return address is stripped, signed or not.
            NEGATE_RA_STATE | NEGATE_RA_STATE_WITH_PC if machine == Machine::Arm64 => {}
            NOP => {}
            _ => return None,
        }
        Some(Effect::None)
    }
}
