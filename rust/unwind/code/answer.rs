// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From the state at the end of a path to a rule.

use super::{
    abi,
    address::Address,
    arch::Arch,
    machine::Reg,
    rule::{Base, Expr, Restore, Rule},
    state::{State, Value},
};

/// The CFA and the return address, if a function starts in `state`.
pub(super) fn on_entry<A: Arch>(state: &State) -> (Value, Value) {
    let sp = state.get(A::MACHINE.sp());
    match A::MACHINE.link() {
        Some(link) => (sp, state.get(link)),
        None => (sp.plus(A::WORD as i32), state.load(sp)),
    }
}

/// The CFA of a path that starts where its function does.
pub(super) fn entry_cfa<A: Arch>() -> Value {
    let pushed = if A::MACHINE.link().is_some() {
        0
    } else {
        A::WORD as i32
    };
    Value::at(A::MACHINE.sp().0, pushed)
}

/// Applies a table's rule to `state`, and gives the CFA and the return address.
#[inline(never)]
pub(super) fn lean<A: Arch>(state: &mut State, rule: &Rule) -> Option<(Value, Value)> {
    let evaluate = |state: &State, expr: &Expr, cfa: Value| {
        let address = match expr.base {
            _ if !expr.is_simple() => return Value::UNKNOWN,
            Base::Cfa => cfa.plus(expr.offset),
            Base::Reg(reg) => state.get(reg).plus(expr.offset),
            Base::Pc => Value::UNKNOWN,
        };
        if expr.load {
            state.load(address)
        } else {
            address
        }
    };
    if rule.signal || rule.get(A::MACHINE.sp()) != Restore::Same {
        return None;
    }
    let cfa = evaluate(state, &rule.cfa, Value::UNKNOWN);
    let ra = evaluate(state, &rule.ra, cfa);
    for reg in Reg::each(abi::preserved(A::MACHINE)) {
        let value = match rule.get(reg) {
            Restore::Same => continue,
            // Another register may have been restored already.
            Restore::By(expr) if expr.base == Base::Cfa => evaluate(state, &expr, cfa),
            _ => Value::UNKNOWN,
        };
        state.set::<A>(reg, value);
    }
    Some((cfa, ra))
}

fn expression(value: Value) -> Option<Expr> {
    Some(Expr {
        load: value.loads > 0,
        addend: value.addend.into(),
        reload: value.loads > 1,
        ..Expr::reg(value.register()?, value.offset)
    })
}

/// The rule at the start of a path that returns to `ra` with `cfa` for its sp.
#[inline(never)]
pub(super) fn at_return<A: Arch>(
    state: &State,
    cfa: Value,
    ra: Value,
    pc_is_exact: bool,
    rule: &mut Rule,
) -> Option<()> {
    let (machine, word) = (A::MACHINE, A::WORD as i32);
    let sp = Value::at(machine.sp().0, 0);
    let in_frame = |value: Value| value.source()?.above(cfa).filter(|&offset| offset < 0);
    let is_popped = |value: Value| value.above(sp).is_some_and(|offset| offset < 0);
    // An sp that comes from any other structure is that of another context, as in `longjmp`.
    let is_local =
        |value: Value| value.loads == 0 || value.base == sp.base || value.base == machine.fp().0;
    if is_popped(cfa)
        || !is_local(cfa)
        || cfa
            .above(sp)
            .is_some_and(|size| size & word.wrapping_sub(1) != 0)
    {
        return None;
    }

    rule.cfa = expression(cfa)?;
    rule.ra = match (ra.source(), in_frame(ra)) {
        (Some(slot), _) if is_popped(slot) => return None,
        (_, Some(offset)) => Expr::saved_at(offset),
        (Some(slot), _) if slot.above(cfa).is_none() && is_local(ra) => expression(ra)?,
        (None, _) if pc_is_exact && ra == Value::at(ra.base, 0) && ra != sp => expression(ra)?,
        _ => return None,
    };
    rule.signal = false;
    rule.reset(0);
    for reg in Reg::each(abi::preserved(machine)) {
        let value = state.get(reg);
        let restore = match in_frame(value) {
            _ if value == Value::at(reg.0, 0) => continue,
            Some(offset) => Some(Expr::saved_at(offset)),
            None if value == Value::at(value.base, 0) => expression(value),
            None => expression(value).filter(|_| value.source().is_some() && is_local(value)),
        };
        rule.set(reg, restore.map_or(Restore::Lost, Restore::By));
    }
    Some(())
}

/// The rule at the end of a path that began at a function's `entry`.
#[inline(never)]
pub(super) fn from_entry<A: Arch>(state: &State, entry: Address, rule: &mut Rule) -> Option<()> {
    let machine = A::MACHINE;
    let (sp, word) = (machine.sp(), A::WORD as i32);
    let thumb_fp = A::THUMB_FP.filter(|_| entry.0 & 1 != 0);
    let fp = thumb_fp.unwrap_or(machine.fp());
    let cfa = entry_cfa::<A>();
    let from = |reg: Reg, address: Value| Some(Expr::reg(reg, address.above(state.get(reg))?));
    let slot_of = |reg: Reg| {
        let mut slots = state.slots().iter();
        Some(
            slots
                .find(|slot| slot.value == Value::at(reg.0, 0))?
                .address,
        )
    };
    let reach = |address: Value| from(sp, address).or_else(|| from(fp, address));

    // Another path may have moved sp by `alloca`, so a frame pointer is better where there is one.
    let record = slot_of(fp).and_then(|slot| state.get(fp).above(slot));
    rule.cfa = match record {
        Some(0) => from(fp, cfa),
        _ => None,
    }
    .or_else(|| reach(cfa))
    .or_else(|| {
        state.slots().iter().find_map(|slot| {
            let addend = cfa.above(slot.value)?;
            reach(slot.address)?.deref()?.plus(addend.into())
        })
    })
    .or_else(|| (0..machine.pc_number()).find_map(|number| from(Reg(number), cfa)))?;
    if cfa
        .above(state.get(sp))
        .is_some_and(|size| size < cfa.offset)
    {
        return None;
    }

    let find = |reg: Reg| match slot_of(reg) {
        Some(slot) => (slot.above(cfa).map(Expr::saved_at)).or_else(|| reach(slot)?.deref()),
        None => (state.get(reg) == Value::at(reg.0, 0)).then_some(Expr::reg(reg, 0)),
    };
    rule.ra = match machine.link() {
        Some(link) => find(link)?,
        None => Expr::saved_at(word.wrapping_neg()),
    };
    rule.signal = false;
    rule.reset(0);
    for reg in Reg::each(abi::preserved(machine)) {
        match find(reg) {
            Some(expr) if !expr.load => {}
            restore => rule.set(reg, restore.map_or(Restore::Lost, Restore::By)),
        }
    }
    Some(())
}
