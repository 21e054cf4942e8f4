// SPDX-License-Identifier: GPL-2.0

//! `LIST_TABLES`. It gives figures about tables, and never their contents.

use super::sized::write_sized;
use crate::{
    state::ModuleState,
    sys::{
        access,
        mm::{self, Access, MmId},
        rcu_map::InRcu,
        task,
        uapi::{self, framewalk_list, framewalk_table},
        user,
    },
    tables::{
        entry::{FileEntry, Part},
        quota::ChargedTable,
        version::Version,
    },
    unwind::{Address, FileOffset},
};
use core::ops::Range;
use kernel::{prelude::*, sync::rcu, uaccess::UserSlice};

/// The caller's buffers, and how much of them the list has needed so far.
struct Output<'a> {
    request: &'a framewalk_list,
    tables: u32,
    names: u32,
}

impl Output<'_> {
    fn add(
        &mut self,
        range: Range<u64>,
        flags: u32,
        file: Option<&Version>,
        table: Result<&ChargedTable>,
    ) -> Result {
        let name = file.map(|version| &version.name);
        let path = name.map_or(&[][..], |name| &name.path);
        let summary = table
            .map(|charged| charged.table.summary())
            .unwrap_or_default();
        let record = framewalk_table {
            start: range.start,
            end: range.end,
            inode: name.map_or(0, |name| name.inode),
            bytes: table.map_or(0, |charged| charged.bytes as u64),
            device: name.map_or(0, |name| name.device),
            flags,
            error: table
                .err()
                .map_or(0, |error| error.to_errno().unsigned_abs()),
            machine: table.map_or(0, |charged| charged.table.machine().elf_number().into()),
            formats: summary.formats,
            rows: summary.rows,
            rules: summary.rules,
            unsupported: summary.unsupported,
            name_offset: self.names,
            name_length: path.len() as u32,
        };

        let (request, index) = (self.request, self.tables);
        self.tables = index.checked_add(1).ok_or(EOVERFLOW)?;
        self.names = self
            .names
            .checked_add(record.name_length)
            .ok_or(EOVERFLOW)?;
        if self.tables <= request.table_count && self.names <= request.names_size {
            let at = |base: u64, offset: u64| user::pointer(base.wrapping_add(offset));
            let slot = at(
                request.tables,
                u64::from(index).wrapping_mul(request.table_size.into()),
            );
            write_sized(slot, request.table_size as usize, &record)?;
            let name = at(request.names, record.name_offset.into());
            UserSlice::new(name, path.len())
                .writer()
                .write_slice(path)?;
        }
        task::pause()
    }

    /// Adds what is known of the `mapped` part of a file. It goes under `addresses`, if given.
    fn add_file(
        &mut self,
        entry: &FileEntry,
        mapped: Range<FileOffset>,
        addresses: Option<Range<Address>>,
    ) -> Result {
        let mut add = |offsets: &Range<FileOffset>, table| {
            let range = match &addresses {
                Some(addresses) => addresses.start.0..addresses.end.0,
                None => offsets.start.0..offsets.end.0,
            };
            self.add(range, 0, Some(&entry.version), table)
        };
        let mut has_table = false;
        for part in entry.parts_in(mapped).filter(|_| !entry.version.is_stale()) {
            has_table |= part.table.is_ok();
            add(&part.offsets, borrowed(part))?;
        }
        let build = entry.build().filter(|_| !has_table);
        build.map_or(Ok(()), |build| add(&build.mapped, Err(EINPROGRESS)))
    }

    /// Adds the tables that walks of a process would use, and its private ones for memory that
    /// is not executable yet. Returns whether it is attached.
    fn add_process(&mut self, state: &ModuleState, pidfd: i32) -> Result<bool> {
        let mm = access::mm_of(pidfd, Access::Read)?;
        let process = state.processes.snapshot(MmId::of(&mm));
        let entry_of = |mapping: &mm::MappedRange| {
            state
                .entry(mapping.object, InRcu::new(&rcu::read_lock()))
                .cloned()
        };

        for private in process.ranges.overlapping(Address(0)..Address(u64::MAX)) {
            let (start, end) = (private.addresses.start, private.addresses.end);
            let vma = mm::next_vma(&mm, start)?.filter(|vma| vma.mapping.addresses.start < end);
            if vma.is_some_and(|vma| {
                private.applies_to(&vma.mapping, entry_of(&vma.mapping).as_ref())
            }) {
                let file = private.backing.as_ref().map(|backing| &*backing.version);
                self.add(
                    start.0..end.0,
                    uapi::FRAMEWALK_TABLE_PRIVATE,
                    file,
                    Ok(&private.table),
                )?;
            }
        }
        mm::for_each_code(&mm, |vma| {
            entry_of(&vma.mapping).map_or(Ok(()), |entry| {
                let addresses = vma.mapping.addresses.clone();
                self.add_file(&entry, vma.mapping.offsets(), Some(addresses))
            })
        })?;
        Ok(process.attachment.holds())
    }
}

fn borrowed(part: &Part) -> Result<&ChargedTable> {
    part.table.as_deref().map_err(|refusal| refusal.error)
}

/// Lists the tables of the process `pidfd`, or all shared ones, and updates the request's counts.
pub(crate) fn list(
    state: &ModuleState,
    request: &mut framewalk_list,
    pidfd: Option<i32>,
) -> Result {
    if (request.table_size as usize) < size_of::<framewalk_table>() || request.table_size > 4096 {
        return Err(EINVAL);
    }
    let mut output = Output {
        request,
        tables: 0,
        names: 0,
    };
    let attached = match pidfd {
        Some(pidfd) => output.add_process(state, pidfd)?,
        None => {
            let mut add = |entry: &FileEntry| {
                output.add_file(entry, FileOffset(0)..FileOffset(u64::MAX), None)
            };
            state.vdsos.for_each(&mut add)?;
            state.files.entries.for_each(&mut add)?;
            false
        }
    };
    (request.table_count, request.names_size) = (output.tables, output.names);
    request.state = if attached {
        uapi::FRAMEWALK_STATE_ATTACHED
    } else {
        0
    };
    Ok(())
}
