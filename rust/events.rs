// SPDX-License-Identifier: GPL-2.0

//! What the module does on each of the kernel's events.

use crate::{
    build::{self, Order},
    entry::{Asker, Entry},
    quota::User,
    state::State,
    sys::{
        backend::Backend,
        inode_map::InodeMap,
        mm::{Mapping, MmId, Object},
        rcu_map::InRcu,
        sample::Sample,
    },
    unwind::{Address, FileOffset},
    walker,
};
use kernel::{fs::File, prelude::*, sync::rcu};

fn asker(is_attached: bool) -> Option<Asker> {
    is_attached.then(|| Asker {
        user: User::current(),
        insists: false,
    })
}

impl Backend for State {
    type File = Entry;

    #[inline]
    fn files(&self) -> &InodeMap<Entry> {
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
    fn file_mapped(&self, file: &File, mapping: &Mapping, rcu: InRcu<'_>) -> bool {
        let attached = self.is_current_attached(rcu);
        match self.files.entries.get(mapping.object, rcu) {
            Some(_) => self
                .files
                .is_unsettled(file, mapping.offsets(), asker(attached)),
            None => attached,
        }
    }

    fn file_load(&self, file: &File, mapping: &Mapping) {
        let attached = self.is_current_attached(InRcu::new(&rcu::read_lock()));
        self.settle(file, mapping.offsets(), asker(attached));
    }

    fn vdso_found(&self, object: Object, image: &'static [u8]) {
        let order = || Order {
            mapped: FileOffset(0)..FileOffset(image.len() as u64),
            search_far: false,
            options: self.settings.options(false),
            user: User::ROOT,
        };
        let build = || {
            self.files
                .on_tab(User::ROOT, |tab| build::part(image, order(), tab))
        };
        if let Err(error) = self.vdsos.add(object, build) {
            pr_notice!("a vDSO has no table: {:?}\n", error);
        }
    }
}
