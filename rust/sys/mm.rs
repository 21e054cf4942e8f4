// SPDX-License-Identifier: GPL-2.0

//! Address spaces and their mappings.

use super::{shim, task, user::narrow};
use crate::unwind::{Address, FileOffset};
use core::{ops::Range, ptr::NonNull};
use kernel::{bindings, error::to_result, fs::File, mm::MmWithUser, prelude::*, sync::aref::ARef};

/// Names an address space while it has users. The number can be reused afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct MmId(pub(crate) usize);

impl MmId {
    pub(crate) fn of(mm: &MmWithUser) -> Self {
        Self(mm.as_raw().addr())
    }

    /// That of the current task.
    #[inline]
    pub(crate) fn current() -> Self {
        // SAFETY: The shim only reads `current->mm`, which is not dereferenced.
        Self(unsafe { shim::framewalk_current_mm() }.addr())
    }
}

/// Names what a mapping maps: an inode, a vDSO's image, or nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Object(pub(super) usize);

impl Object {
    pub(crate) const ANONYMOUS: Self = Self(0);

    #[inline]
    pub(crate) fn key(self) -> usize {
        self.0
    }

    pub(crate) fn of_file(file: &File) -> Self {
        // SAFETY: The pointer comes from a reference.
        Self(unsafe { shim::framewalk_file_inode(file.as_ptr()) }.addr())
    }
}

/// A copy of what a VMA maps.
#[derive(Clone)]
pub(crate) struct MappedRange {
    pub(crate) addresses: Range<Address>,
    pub(crate) offset: FileOffset,
    pub(crate) object: Object,
}

impl MappedRange {
    #[inline]
    pub(super) fn from_raw(raw: &shim::framewalk_mapping) -> Self {
        Self {
            addresses: Address(raw.start as u64)..Address(raw.end as u64),
            offset: FileOffset(raw.offset),
            object: Object(raw.object.addr()),
        }
    }

    /// The address at which offset 0 of the object would be.
    #[inline]
    pub(crate) fn origin(&self) -> Address {
        self.addresses.start.minus(self.offset.0)
    }

    /// The part of the object that is mapped.
    pub(crate) fn offsets(&self) -> Range<FileOffset> {
        self.offset
            ..self
                .offset
                .plus(self.addresses.end.since(self.addresses.start))
    }
}

/// A mapping with its permissions and its file.
pub(crate) struct Vma {
    pub(crate) mapping: MappedRange,
    pub(crate) file: Option<ARef<File>>,
    pub(crate) executable: bool,
    pub(crate) shared: bool,
}

/// The first VMA of `mm` that ends after `address`.
pub(crate) fn next_vma(mm: &MmWithUser, address: Address) -> Result<Option<Vma>> {
    find_vma(mm, address, false)
}

/// The first VMA that ends after `address`, or with `code` the first executable one. It may stop
/// short of that, to let go of the lock. Fails with `ETIMEDOUT` if another task keeps the lock.
fn find_vma(mm: &MmWithUser, address: Address, code: bool) -> Result<Option<Vma>> {
    let (mut mapping, mut vma) = (Default::default(), shim::framewalk_vma::default());
    let address = narrow(address.0);
    // SAFETY: The pointers come from references, and the mm has users.
    match to_result(unsafe {
        shim::framewalk_next_vma(mm.as_raw(), address, code, &mut mapping, &mut vma)
    }) {
        Err(ENXIO) => return Ok(None),
        result => result?,
    }
    // SAFETY: The shim has taken a reference for us. The file's position is never used.
    let file = NonNull::new(vma.file).map(|file| unsafe { ARef::from_raw(file.cast()) });
    Ok(Some(Vma {
        mapping: MappedRange::from_raw(&mapping),
        file,
        executable: vma.executable,
        shared: vma.shared,
    }))
}

/// Calls `f` on each executable VMA of `mm`, with no lock held.
pub(crate) fn for_each_code(mm: &MmWithUser, mut f: impl FnMut(&Vma) -> Result) -> Result {
    let mut address = Address(0);
    while let Some(vma) = find_vma(mm, address, true)? {
        address = vma.mapping.addresses.end;
        if vma.executable {
            f(&vma)?;
        }
        task::pause()?;
    }
    Ok(())
}

/// The right that a caller needs over another process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// To read it with ptrace.
    Read,
    /// To attach to it with ptrace.
    Modify,
}

/// Fails with `ESRCH` for null.
///
/// # Safety
///
/// `mm` is null, or a reference of the kind that `mmput()` drops, which the caller gives up.
pub(super) unsafe fn adopt(mm: *mut bindings::mm_struct) -> Result<ARef<MmWithUser>> {
    // SAFETY: By the safety requirements.
    Ok(unsafe { ARef::from_raw(NonNull::new(mm).ok_or(ESRCH)?.cast()) })
}

/// Whether `mm` has another user beside one thread and the caller.
pub(crate) fn is_shared(mm: &MmWithUser) -> bool {
    // SAFETY: The pointer comes from a reference.
    unsafe { shim::framewalk_mm_users(mm.as_raw()) > 2 }
}

/// The address space of every thread in the system, and the uid that pays for that thread.
pub(crate) fn of_all_threads() -> impl Iterator<Item = (ARef<MmWithUser>, u32)> {
    let (mut pid, mut uid) = (1, 0);
    core::iter::from_fn(move || {
        task::pause().ok()?;
        // SAFETY: The pointers come from references, and the shim returns what `adopt` takes.
        let mm = unsafe { adopt(shim::framewalk_next_mm(&mut pid, &mut uid)) };
        Some((mm.ok()?, uid))
    })
}
