// SPDX-License-Identifier: GPL-2.0

//! `SET_RECIPE`. It is not inlined, which keeps its locals off the stack of `ATTACH`.

use super::sized::read_sized;
use crate::{
    process::{attachment::Lease, recipes::Recipe},
    state::ModuleState,
    sys::{
        access,
        array::Array,
        gfp,
        mm::{self, Access},
        rcu_map::InRcu,
        uapi::{self, framewalk_op, framewalk_set_recipe},
        user,
    },
    unwind::{
        recipe::{Code, Op, MAX_OPS},
        Address,
    },
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

crate::check_recipes_against_header!(uapi, crate::unwind::recipe);

fn read_ops(request: &framewalk_set_recipe) -> Result<Array<Op>> {
    const SIZE: usize = size_of::<framewalk_op>();
    let (count, mut ops) = (request.count as usize, Array::default());
    match count {
        0 => return Err(EINVAL),
        1..=MAX_OPS => ops.reserve(count)?,
        _ => return Err(EFBIG),
    }
    for offset in (0..count).map(|index| index.wrapping_mul(SIZE) as u64) {
        let raw: framewalk_op = read_sized(user::pointer(request.ops.wrapping_add(offset)), SIZE)?;
        let op = Op {
            code: *Code::ALL.get(usize::from(raw.code)).ok_or(EINVAL)?,
            a: raw.a,
            b: raw.b,
            to: raw.to,
            immediate: raw.immediate,
        };
        if raw.reserved != 0 || !op.is_valid(count) {
            return Err(EINVAL);
        }
        ops.push(op)?;
    }
    Ok(ops)
}

#[inline(never)]
pub(crate) fn set(state: &ModuleState, lease: &Arc<Lease>, at: UserPtr, size: usize) -> Result {
    let request: framewalk_set_recipe = read_sized(at, size)?;
    if request.flags != 0 || request.reserved != 0 {
        return Err(EINVAL);
    }
    if !cfg!(CONFIG_64BIT) {
        return Err(EOPNOTSUPP);
    }
    let listener = state.listeners.get(lease).ok_or(ENODATA)?;
    let ops = read_ops(&request)?;

    // A descriptor would not do: on an overlay, a mapping has another inode.
    let (mm, address) = (
        access::mm_of(uapi::FRAMEWALK_SELF, Access::Read)?,
        Address(request.address),
    );
    let vma = mm::next_vma(&mm, address)?.filter(|vma| vma.mapping.addresses.contains(&address));
    let vma = vma.ok_or(ENXIO)?;
    let file = vma.file.as_ref().ok_or(ENXIO)?;
    state.request_table(file, vma.mapping.offsets(), None, true);
    let recipe = Recipe {
        object: vma.mapping.object,
        version: state.files.version_for(file, None)?,
        needs_places: ops.iter().any(Op::needs_places),
        ops,
        seed: request.seed,
        tag: request.tag,
    };
    state.cpus.keep_room_for_recipes();
    let is_current = |old: &Recipe| state.is_current(old, InRcu::new(&rcu::read_lock()));
    (state.listeners).set_recipe(&listener, &Arc::new(recipe, gfp())?, is_current)
}
