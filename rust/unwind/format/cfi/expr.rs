// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reducing DWARF expressions to [`Expr`], by running them on symbols instead of numbers.

use super::{
    machine::{Machine, Reg},
    reader::Reader,
    rule::{Base, Expr, Index},
};

/// An entry of the expression stack.
#[derive(Clone, Copy)]
enum Value {
    Constant(i64),
    Expr(Expr),
    /// `index * scale + offset`.
    Scaled(Index, i16, i64),
    /// `pc & 15`.
    PcInEntry,
}

impl Value {
    fn register(machine: Machine, number: u64, offset: i64) -> Option<Self> {
        match machine.register(number) {
            Some(reg) => Some(Self::Expr(Expr::reg(reg, offset.try_into().ok()?))),
            None if number == machine.pc_number().into() => {
                Some(Self::Expr(Expr::new(Base::Pc, offset.try_into().ok()?)))
            }
            None if offset != 0 => None,
            None if number == Reg::VG.0.into() && machine == Machine::Arm64 => {
                Some(Self::Scaled(Index::Reg(Reg::VG), 1, 0))
            }
            None => None,
        }
    }

    /// The value as `index * scale + offset`.
    fn as_scaled(self) -> Option<(Index, i16, i64)> {
        match self {
            Self::Scaled(index, scale, offset) => Some((index, scale, offset)),
            Self::Expr(expr) => match expr.base {
                Base::Reg(reg) if expr == Expr::reg(reg, 0) => Some((Index::Reg(reg), 1, 0)),
                _ => None,
            },
            _ => None,
        }
    }

    fn add(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => Some(Self::Constant(a.wrapping_add(b))),
            (Self::Expr(expr), Self::Constant(b)) => expr.plus(b).map(Self::Expr),
            (Self::Expr(expr), _) if !expr.load && expr.index == Index::None => {
                let (index, scale, offset) = other.as_scaled()?;
                Expr {
                    index,
                    scale,
                    ..expr
                }
                .plus(offset)
                .map(Self::Expr)
            }
            (Self::Scaled(index, scale, a), Self::Constant(b)) => {
                Some(Self::Scaled(index, scale, a.wrapping_add(b)))
            }
            _ => None,
        }
    }

    fn multiply(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => Some(Self::Constant(a.wrapping_mul(b))),
            (_, Self::Constant(factor)) => {
                let (index, scale, offset) = self.as_scaled()?;
                let scale = scale.checked_mul(factor.try_into().ok()?)?;
                Some(Self::Scaled(index, scale, offset.wrapping_mul(factor)))
            }
            _ => None,
        }
    }

    fn and(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => Some(Self::Constant(a & b)),
            (Self::Expr(expr), Self::Constant(15)) if expr == Expr::new(Base::Pc, 0) => {
                Some(Self::PcInEntry)
            }
            (Self::Expr(expr), Self::Constant(mask @ ..-1))
                if expr.is_simple() && !expr.load && mask.unsigned_abs().is_power_of_two() =>
            {
                Some(Self::Expr(Expr {
                    bias: expr.offset.try_into().ok()?,
                    align: mask.trailing_zeros() as u8,
                    offset: 0,
                    ..expr
                }))
            }
            _ => None,
        }
    }

    fn negate(self) -> Option<Self> {
        self.multiply(Self::Constant(-1))
    }

    /// Applies the binary operation `op`, with `other` as its right operand.
    fn combine(self, op: u8, other: Self) -> Option<Self> {
        let either_way = |f: fn(Self, Self) -> Option<Self>| f(self, other).or(f(other, self));
        match (op, self, other) {
            (AND, ..) => either_way(Self::and),
            (MUL, ..) => either_way(Self::multiply),
            (PLUS, ..) => either_way(Self::add),
            (MINUS, ..) => self.add(other.negate()?),
            (SHL, _, Self::Constant(by @ 0..32)) => {
                self.multiply(Self::Constant(1i64.wrapping_shl(by as u32)))
            }
            (GE, Self::PcInEntry, Self::Constant(byte @ 0..16)) => {
                Some(Self::Scaled(Index::PcAtLeast(byte as u8), 1, 0))
            }
            _ => None,
        }
    }
}

const DEREF: u8 = 0x06;
const CONST1U: u8 = 0x08;
const CONST8S: u8 = 0x0f;
const CONSTU: u8 = 0x10;
const CONSTS: u8 = 0x11;
const DUP: u8 = 0x12;
const DROP: u8 = 0x13;
const SWAP: u8 = 0x16;
const AND: u8 = 0x1a;
const MINUS: u8 = 0x1c;
const MUL: u8 = 0x1e;
const NEG: u8 = 0x1f;
const PLUS: u8 = 0x22;
const PLUS_UCONST: u8 = 0x23;
const SHL: u8 = 0x24;
const GE: u8 = 0x2a;
const LIT0: u8 = 0x30;
const LIT31: u8 = 0x4f;
const BREG0: u8 = 0x70;
const BREG31: u8 = 0x8f;
const BREGX: u8 = 0x92;
const NOP: u8 = 0x96;

#[derive(Default)]
struct Stack {
    values: [Option<Value>; 6],
    depth: usize,
}

impl Stack {
    fn push(&mut self, value: Value) -> Option<()> {
        *self.values.get_mut(self.depth)? = Some(value);
        self.depth = self.depth.wrapping_add(1);
        Some(())
    }

    fn pop(&mut self) -> Option<Value> {
        self.depth = self.depth.checked_sub(1)?;
        *self.values.get(self.depth)?
    }

    fn pop_expr(&mut self) -> Option<Expr> {
        match self.pop()? {
            Value::Expr(expr) => Some(expr),
            _ => None,
        }
    }
}

/// The closed form of the expression in `code`, which starts with `first` on its stack.
#[inline(never)]
pub(super) fn reduce(mut code: Reader<'_>, machine: Machine, first: Option<Expr>) -> Option<Expr> {
    let mut stack = Stack::default();
    if let Some(first) = first {
        stack.push(Value::Expr(first))?;
    }
    // Arithmetic wraps at the size of an address, so a 32-bit mask is a negative number.
    let constant = |value: u64| match machine.word() {
        4 => Value::Constant((value as i32).into()),
        _ => Value::Constant(value as i64),
    };

    while let Some(op) = code.u8() {
        let value = match op {
            LIT0..=LIT31 => constant(op.wrapping_sub(LIT0).into()),
            CONST1U..=CONST8S => {
                let size = 1u8.wrapping_shl((op.wrapping_sub(CONST1U) / 2).into());
                constant(match op & 1 {
                    0 => code.unsigned(size)?,
                    _ => code.signed(size)? as u64,
                })
            }
            CONSTU => constant(code.uleb()?),
            CONSTS => constant(code.sleb()? as u64),
            BREG0..=BREG31 => {
                Value::register(machine, op.wrapping_sub(BREG0).into(), code.sleb()?)?
            }
            BREGX => Value::register(machine, code.uleb()?, code.sleb()?)?,
            DEREF => Value::Expr(stack.pop_expr()?.deref()?),
            PLUS_UCONST => stack.pop()?.add(constant(code.uleb()?))?,
            NEG => stack.pop()?.negate()?,
            DUP => {
                let top = stack.pop()?;
                stack.push(top)?;
                top
            }
            SWAP => {
                let (top, second) = (stack.pop()?, stack.pop()?);
                stack.push(top)?;
                second
            }
            DROP => {
                stack.pop()?;
                continue;
            }
            NOP => continue,
            _ => {
                let right = stack.pop()?;
                stack.pop()?.combine(op, right)?
            }
        };
        stack.push(value)?;
    }
    stack.pop_expr()
}
