// SPDX-License-Identifier: GPL-2.0

//! All of the module's state, and the events that change it.

use crate::{
    attachment::{Holder, Machine},
    build::{self, Order},
    entry::{Asker, Entry},
    files::{Files, Request},
    processes::Processes,
    quota::User,
    settings::Settings,
    sweep::Sweep,
    sys::{
        backend::Backend,
        file, gfp,
        inode_map::InodeMap,
        mm::{self, Access, Mapping, MmId, Object},
        percpu::PerCpu,
        rcu_map::InRcu,
        sample::Sample,
        time::Instant,
    },
    unwind::{Address, FileOffset},
    vdsos::Vdsos,
    walker,
};
use core::ops::Range;
use kernel::{
    fs::File,
    mm::MmWithUser,
    prelude::*,
    sync::{aref::ARef, rcu, Arc},
};

pub(crate) struct State {
    pub(crate) files: Arc<Files>,
    pub(crate) processes: Processes,
    pub(crate) vdsos: Vdsos,
    pub(crate) cpus: PerCpu,
    pub(crate) settings: Arc<Settings>,
    pub(crate) machine: Machine,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let settings = Arc::new(settings, gfp())?;
        Ok(Self {
            files: Files::new(settings.clone())?,
            processes: Processes::new(settings.max_process_bytes)?,
            vdsos: Vdsos::new()?,
            cpus: PerCpu::new()?,
            settings,
            machine: Machine::default(),
        })
    }

    /// What is known of the object that a mapping maps. Any context.
    #[inline]
    pub(crate) fn entry<'a>(&'a self, object: Object, rcu: InRcu<'a>) -> Option<&'a Arc<Entry>> {
        if object == Object::ANONYMOUS {
            return None;
        }
        let file = self.files.entries.get(object, rcu);
        file.or_else(|| self.vdsos.get(object, rcu))
    }

    /// Attaches or detaches a process, and returns its address space.
    pub(crate) fn set_attached(
        &self,
        pidfd: i32,
        holder: Holder<'_>,
        attached: bool,
    ) -> Result<ARef<MmWithUser>> {
        let mut mm = mm::of_process(pidfd, Access::Read)?;
        loop {
            self.processes.set_attached(&mm, holder, attached)?;
            // An exec may have passed the old setting on meanwhile.
            let now = mm::of_process(pidfd, Access::Read)?;
            if MmId::of(&now) == MmId::of(&mm) {
                return Ok(mm);
            }
            mm = now;
        }
    }

    /// Attaches a process or the machine, and has tables built for what is mapped already.
    pub(crate) fn attach(&self, pidfd: Option<i32>, holder: Holder<'_>) -> Result {
        let mut sweep = Sweep::new(&self.files, self.settings.max_wait_ms);
        match pidfd {
            Some(pidfd) => {
                let mm = self.set_attached(pidfd, holder, true)?;
                sweep.visit(&mm, User::current())?;
            }
            None => {
                self.machine.set(holder, true);
                sweep.visit_all()?;
            }
        }
        sweep.finish()
    }

    #[inline(always)]
    fn is_current_attached(&self, rcu: InRcu<'_>) -> bool {
        let process = || self.processes.get(MmId::current(), rcu);
        self.machine.holds() || process().is_some_and(|process| process.attachment.holds())
    }

    fn asker(is_attached: bool) -> Option<Asker> {
        is_attached.then(|| Asker {
            user: User::current(),
            insists: false,
        })
    }

    /// Whether the code of `file` is mapped by a process that is attached or has private tables.
    fn is_needed(&self, file: &File) -> bool {
        let needs = |mm: MmId| {
            let guard = rcu::read_lock();
            let process = self.processes.get(mm, InRcu::new(&guard));
            process.is_some_and(|process| process.attachment.holds() || !process.ranges.is_empty())
        };
        self.machine.holds() || file::is_run_by(file, &needs)
    }

    /// Has the entry of `file` brought up to date, and with an `asker` a table built. It waits for
    /// no longer than `max_wait_ms`. There is nobody to tell of a failure, but the listing shows it.
    pub(crate) fn settle(&self, file: &File, mapped: Range<FileOffset>, asker: Option<Asker>) {
        let request = Request {
            file,
            mapped,
            asker,
            is_needed: &|| self.is_needed(file),
        };
        let wait = self.settings.max_wait_ms;
        let _ = Files::obtain(
            &self.files,
            &request,
            (wait, Instant::now().plus(wait)),
            true,
        );
    }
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
                .is_unsettled(file, mapping.offsets(), Self::asker(attached)),
            None => attached,
        }
    }

    fn file_load(&self, file: &File, mapping: &Mapping) {
        let attached = self.is_current_attached(InRcu::new(&rcu::read_lock()));
        self.settle(file, mapping.offsets(), Self::asker(attached));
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
                .on_tab(User::ROOT, |tab| build::image(image, order(), tab))
        };
        if let Err(error) = self.vdsos.add(object, build) {
            pr_notice!("a vDSO has no table: {:?}\n", error);
        }
    }
}
