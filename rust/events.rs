// SPDX-License-Identifier: GPL-2.0

//! What the module does on each of the kernel's events.

use crate::{
    ioctl::device::Device,
    sample::walker,
    state::ModuleState,
    sys::{
        backend::Backend,
        inode_map::InodeMap,
        mm::{MappedRange, MmId, Object},
        rcu_map::InRcu,
        sample::Sample,
    },
    tables::{
        build::{self, BuildOrder},
        entry::{FileEntry, Requester},
        quota::User,
    },
    unwind::{Address, FileOffset},
};
use kernel::{
    fs::File,
    prelude::*,
    sync::{rcu, Arc},
};

fn requester(is_attached: bool) -> Option<Requester> {
    is_attached.then(|| Requester {
        user: User::current(),
        force_retry: false,
    })
}

impl Backend for ModuleState {
    type File = FileEntry;
    type Device = Device;
    #[cfg(FRAMEWALK_STOCK)]
    const ON_CHANGE_OF_MAPPINGS: fn(MmId) = crate::epoch::advance;

    fn open(this: Arc<Self>) -> Result<Device> {
        Device::open(this)
    }

    fn ioctl(device: &Device, cmd: u32, arg: usize) -> Result<isize> {
        device.ioctl(cmd, arg)
    }

    #[inline]
    fn files(&self) -> &InodeMap<FileEntry> {
        &self.files.entries
    }

    #[inline(always)]
    fn walk(&self, sample: &Sample<'_>, entries: &mut [u64]) -> Result<usize, Address> {
        walker::walk(self, sample, entries)
    }

    fn mm_inherit(&self, mm: MmId, old: MmId, exec: bool) {
        self.processes.inherit(mm, old, exec);
    }

    fn mm_exit(&self, mm: MmId) {
        self.processes.exit(mm);
    }

    #[inline(always)]
    fn file_mapped(&self, file: &File, mapping: &MappedRange, rcu: InRcu<'_>) -> bool {
        let attached = self.is_current_attached(rcu);
        match self.files.entries.get(mapping.object, rcu) {
            Some(_) => {
                self.files
                    .needs_request(file, mapping.offsets(), requester(attached), || {
                        self.is_profiled(MmId::current())
                    })
            }
            None => attached,
        }
    }

    fn file_load(&self, file: &File, mapping: &MappedRange) {
        let attached = self.is_current_attached(InRcu::new(&rcu::read_lock()));
        let waits = attached || self.is_profiled(MmId::current());
        self.request_table(file, mapping.offsets(), requester(attached), waits);
    }

    fn vdso_found(&self, object: Object, image: &'static [u8]) {
        let order = || BuildOrder {
            mapped: FileOffset(0)..FileOffset(image.len() as u64),
            search_far: false,
            options: self.settings.options(false),
            user: User::ROOT,
        };
        let build = || {
            self.files.with_reservation(User::ROOT, |reservation| {
                build::part(image, order(), reservation)
            })
        };
        if let Err(error) = self.vdsos.add(object, build) {
            pr_notice!("a vDSO has no table: {:?}\n", error);
        }
    }
}
