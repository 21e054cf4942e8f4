// SPDX-License-Identifier: GPL-2.0

//! `SET_SECTIONS`: a private table from the caller's bytes.

use crate::{
    env::{Kernel, Table},
    process::ranges::{Backing, PrivateTable},
    settings::{Compat, Native},
    state::ModuleState,
    sys::{
        access,
        array::Array,
        gfp,
        mm::{self, Access},
        rcu_map::InRcu,
        task,
        uapi::{framewalk_section, framewalk_set_sections},
        user,
    },
    tables::quota::User,
    unwind::{
        self, arch::Arch, limits, Address, Buffer, FileOffset, Machine, Section, SectionKind,
        Sections, Segment,
    },
};
use core::ops::Range;
use kernel::{
    mm::MmWithUser,
    prelude::*,
    sync::{rcu, Arc},
    uaccess::UserSlice,
};

/// The machines whose code this kernel runs.
pub(crate) const MACHINES: [Option<Machine>; 2] = [
    Some(Native::MACHINE),
    if cfg!(CONFIG_COMPAT) {
        Some(Compat::MACHINE)
    } else {
        None
    },
];

/// The range from `start` to `end`, which must not be empty.
pub(crate) fn addresses(start: u64, end: u64) -> Result<Range<Address>> {
    (start < end)
        .then_some(Address(start)..Address(end))
        .ok_or(EINVAL)
}

fn machine(number: u32) -> Result<Machine> {
    let mut machines = MACHINES.into_iter().flatten();
    match number {
        0 => machines.nth(task::in_compat_syscall().into()),
        _ => machines.find(|machine| u32::from(machine.elf_number()) == number),
    }
    .ok_or(ENOEXEC)
}

/// Refuses what is wrong with the list of sections, before anything is copied.
fn check_sections(state: &ModuleState, sections: &[framewalk_section]) -> Result {
    let mut error = EINVAL;
    let mut usable = false;
    for (number, section) in sections.iter().enumerate() {
        match (SectionKind::ALL.get(number), section.length) {
            (_, 0) if section.address == 0 && section.bytes == 0 => {}
            (None, _) | (_, 0) => return Err(EINVAL),
            (_, length) if length > state.settings.max_section_bytes => return Err(EFBIG),
            (Some(kind), _) => {
                usable |= state.settings.formats.contains(&kind.format());
                error = EOPNOTSUPP;
            }
        }
    }
    usable.then_some(()).ok_or(error)
}

fn compile(
    state: &ModuleState,
    request: &framewalk_set_sections,
    machine: Machine,
    code: Segment,
) -> Result<Table> {
    let mut sections = Sections::<Array<u8>>::default();
    for (kind, given) in SectionKind::ALL.into_iter().zip(&request.sections) {
        if given.length != 0 && state.settings.formats.contains(&kind.format()) {
            let (address, mut bytes) = (
                Address(given.address),
                Array::filled(given.length as usize, 0)?,
            );
            UserSlice::new(user::pointer(given.bytes), bytes.len())
                .reader()
                .read_slice(&mut bytes)?;
            *sections.get_mut(kind) = Section { address, bytes };
            task::pause()?;
        }
    }
    let table = unwind::compile::<Kernel>(
        machine,
        &[code],
        &sections.borrowed(),
        state.settings.options(true),
    )?;
    (table.summary().formats != 0)
        .then_some(table)
        .ok_or(ENODATA)
}

/// The file that `mm` maps at `address`.
#[inline(never)]
fn backing(state: &ModuleState, mm: &MmWithUser, address: Address) -> Result<Option<Backing>> {
    let vma = mm::next_vma(mm, address)?.filter(|vma| vma.mapping.addresses.contains(&address));
    let vma = vma.ok_or(ENXIO)?;
    let version = match &vma.file {
        Some(file) => {
            let offsets = vma.mapping.offsets();
            state.request_table(file, offsets.clone(), None, true);
            let code = (!vma.shared).then_some(offsets);
            Some(state.files.version_for(file, code)?)
        }
        None => state
            .entry(vma.mapping.object, InRcu::new(&rcu::read_lock()))
            .map(|entry| entry.version.clone()),
    };
    Ok(version.map(|version| Backing {
        version,
        origin: vma.mapping.origin(),
        shared: vma.shared,
    }))
}

pub(crate) fn set(state: &ModuleState, request: &framewalk_set_sections) -> Result {
    if request.flags != 0 || request.reserved != 0 {
        return Err(EINVAL);
    }
    let addresses = addresses(request.start, request.end)?;
    let code = Segment {
        address: addresses.start,
        offset: FileOffset(0),
        size: addresses.end.since(addresses.start),
    };
    if code.size > limits::CODE_SPAN {
        return Err(EFBIG);
    }
    let machine = machine(request.machine)?;
    check_sections(state, &request.sections)?;
    let mm = access::mm_of(request.pidfd, Access::Modify)?;
    let backing = backing(state, &mm, addresses.start)?;

    let charge = |table| {
        state
            .files
            .with_reservation(User::current(), |reservation| reservation.charge(table))?
    };
    let table = compile(state, request, machine, code).and_then(charge);
    state.files.count_build(table.is_ok());
    let private = PrivateTable {
        addresses,
        table: table?,
        backing,
    };
    state.processes.register(&mm, &Arc::new(private, gfp())?)
}
