// SPDX-License-Identifier: GPL-2.0

//! All of the module's state, and the events that change it.
//!
//! The only locks are those inside each `RcuMap`, and they never nest.

use crate::{
    files::{self, Entry, Vdsos},
    heap::Table,
    processes::Processes,
    quota::{Held, Quota},
    settings::Settings,
    sys::{
        backend::Backend,
        inode_map::InodeMap,
        mm::{self, Access, Mapping, MmId, Object},
        percpu::PerCpu,
        rcu_map::InRcu,
        sample::Sample,
    },
    unwind::{Address, FileOffset},
    walker,
};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use kernel::{
    fs::File,
    mm::MmWithUser,
    prelude::*,
    sync::{aref::ARef, rcu, Arc},
};

pub(crate) struct State {
    pub(crate) files: InodeMap<Entry>,
    pub(crate) processes: Processes,
    pub(crate) quota: Quota,
    pub(crate) vdsos: Vdsos,
    pub(crate) cpus: PerCpu,
    pub(crate) settings: Settings,
    /// The whole system is attached.
    all: AtomicBool,
    pub(crate) builds: AtomicU64,
    pub(crate) failed_builds: AtomicU64,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        Ok(Self {
            files: InodeMap::new()?,
            processes: Processes::new(settings.max_process_bytes)?,
            quota: Quota::new(&settings)?,
            vdsos: Vdsos::new()?,
            cpus: PerCpu::new()?,
            settings,
            all: AtomicBool::new(false),
            builds: AtomicU64::new(0),
            failed_builds: AtomicU64::new(0),
        })
    }

    pub(crate) fn count_build(&self, succeeded: bool) {
        if succeeded {
            &self.builds
        } else {
            &self.failed_builds
        }
        .fetch_add(1, Ordering::Relaxed);
    }

    /// Pays for a new table, if need be with the room that unused ones take.
    pub(crate) fn hold(&self, table: Table) -> Result<Arc<Held>> {
        self.quota.hold(table, || self.drop_unused() != 0)
    }

    /// Frees the tables of files that nobody maps, and counts the files.
    pub(crate) fn drop_unused(&self) -> usize {
        let dropped = self.files.shrink(usize::MAX);
        if dropped != 0 {
            rcu::rcu_barrier();
        }
        dropped
    }

    /// Attaches or detaches a process, and returns its address space.
    fn set_attached(&self, pidfd: i32, attached: bool) -> Result<ARef<MmWithUser>> {
        let mut mm = mm::of_process(pidfd, Access::Read)?;
        loop {
            self.processes.set_attached(&mm, attached)?;
            // An exec may have passed the old setting on meanwhile.
            let now = mm::of_process(pidfd, Access::Read)?;
            if MmId::of(&now) == MmId::of(&mm) {
                return Ok(mm);
            }
            mm = now;
        }
    }

    pub(crate) fn attach(&self, pidfd: i32) -> Result {
        self.load_mapped([self.set_attached(pidfd, true)?].into_iter())
    }

    pub(crate) fn detach(&self, pidfd: i32) -> Result {
        self.set_attached(pidfd, false).map(drop)
    }

    pub(crate) fn attach_all(&self) -> Result {
        self.all.swap(true, Ordering::SeqCst);
        self.load_mapped(mm::of_all_threads())
    }

    pub(crate) fn detach_all(&self) {
        self.all.store(false, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_all_attached(&self) -> bool {
        self.all.load(Ordering::Relaxed)
    }

    /// Builds the tables for what is mapped already. A file that cannot be read is skipped. If a
    /// limit is reached, the other files are still tried.
    fn load_mapped(&self, spaces: impl Iterator<Item = ARef<MmWithUser>>) -> Result {
        let (mut result, mut last) = (Ok(()), None);
        for mm in spaces {
            // Threads tend to come in a row.
            if last
                .replace(mm.clone())
                .is_some_and(|last| MmId::of(&last) == MmId::of(&mm))
            {
                continue;
            }
            mm::for_each_code(&mm, |vma| {
                let loaded = vma
                    .file
                    .as_ref()
                    .map(|file| self.load_file(file, vma.mapping.offsets()));
                if let Some(Err(error @ (ENOMEM | EDQUOT | ENOSPC))) = loaded {
                    result = Err(error);
                }
                Ok(())
            })?;
        }
        result
    }

    #[inline(always)]
    fn is_current_attached(&self, rcu: InRcu<'_>) -> bool {
        let process = || self.processes.get(MmId::current(), rcu);
        self.is_all_attached() || process().is_some_and(|process| process.attached)
    }
}

impl Backend for State {
    type File = Entry;

    fn files(&self) -> &InodeMap<Entry> {
        &self.files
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
        match self.files.get(mapping.object, rcu) {
            Some(_) => self.check_file(file, mapping.offsets(), attached),
            None => attached,
        }
    }

    fn file_load(&self, file: &File, mapping: &Mapping) {
        // There is nobody to tell of a failure. It is counted, and the next mapping tries again.
        let attached = self.is_current_attached(InRcu::new(&rcu::read_lock()));
        if attached {
            let _ = self.load_file(file, mapping.offsets());
        } else {
            let _ = self.refresh_file(file);
        }
    }

    fn vdso_found(&self, object: Object, image: &'static [u8]) {
        let build = || {
            let all = FileOffset(0)..FileOffset(image.len() as u64);
            let options = self.settings.options(false);
            files::build_image(image, all, 0, options, |table| self.hold(table))
        };
        if let Err(error) = self.vdsos.add(object, build) {
            pr_notice!("a vDSO has no table: {:?}\n", error);
        }
    }
}
