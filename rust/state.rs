// SPDX-License-Identifier: GPL-2.0

//! All of the module's state.

use crate::{
    attachment::{Holder, MachineAttachment},
    entry::{Asker, Entry},
    files::{Files, Request, Wait},
    processes::Processes,
    quota::User,
    settings::Settings,
    sweep::Sweep,
    sys::{
        file, gfp,
        mm::{self, Access, MmId, Object},
        percpu::PerCpu,
        rcu_map::InRcu,
    },
    unwind::FileOffset,
    vdsos::Vdsos,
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
    pub(crate) machine: MachineAttachment,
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
            machine: MachineAttachment::default(),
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
    pub(crate) fn is_current_attached(&self, rcu: InRcu<'_>) -> bool {
        let process = || self.processes.get(MmId::current(), rcu);
        self.machine.holds() || process().is_some_and(|process| process.attachment.holds())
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
    /// no longer than `max_wait_ms`. There is nobody to tell of a failure, but the listing shows
    /// it.
    pub(crate) fn settle(&self, file: &File, mapped: Range<FileOffset>, asker: Option<Asker>) {
        let request = Request {
            file,
            mapped,
            asker,
            is_needed: &|| self.is_needed(file),
        };
        let wait = Wait::for_one(self.settings.max_wait_ms);
        let _ = Files::obtain(&self.files, &request, wait);
    }
}
