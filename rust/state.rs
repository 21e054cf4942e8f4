// SPDX-License-Identifier: GPL-2.0

//! All of the module's state.

use crate::{
    process::{
        attachment::{Holder, Lease, MachineAttachment},
        registry::Processes,
    },
    settings::Settings,
    sys::{
        access, file, gfp,
        mm::{Access, MmId, Object},
        percpu::PerCpu,
        rcu_map::InRcu,
    },
    tables::{
        entry::{FileEntry, Requester},
        files::Files,
        quota::User,
        request::{TableRequest, Wait},
        sweep::Sweep,
        vdsos::Vdsos,
    },
    unwind::FileOffset,
};
use core::ops::Range;
use kernel::{
    fs::File,
    mm::MmWithUser,
    prelude::*,
    sync::{aref::ARef, rcu, Arc},
};

pub(crate) struct ModuleState {
    pub(crate) files: Arc<Files>,
    pub(crate) processes: Processes,
    pub(crate) vdsos: Vdsos,
    pub(crate) cpus: PerCpu,
    pub(crate) settings: Arc<Settings>,
    pub(crate) machine: MachineAttachment,
}

impl ModuleState {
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
    pub(crate) fn entry<'a>(
        &'a self,
        object: Object,
        rcu: InRcu<'a>,
    ) -> Option<&'a Arc<FileEntry>> {
        if object == Object::ANONYMOUS {
            return None;
        }
        let file = self.files.entries.get(object, rcu);
        file.or_else(|| self.vdsos.get(object, rcu))
    }

    /// Whether a walk of the current task may use the tables of `entry`. Any context.
    #[inline]
    pub(crate) fn may_use(&self, entry: &FileEntry, _rcu: InRcu<'_>) -> bool {
        !entry.version.is_stale()
    }

    /// Ends all that `lease` has attached.
    pub(crate) fn close(&self, lease: &Arc<Lease>) {
        if lease.close() {
            self.processes.forget(lease);
        }
        self.machine.set(Holder::File(lease), false);
    }

    /// Attaches or detaches a process, and returns its address space.
    pub(crate) fn set_attached(
        &self,
        pidfd: i32,
        holder: Holder<'_>,
        attached: bool,
    ) -> Result<ARef<MmWithUser>> {
        let mut mm = access::mm_of(pidfd, Access::Read)?;
        loop {
            self.processes.set_attached(&mm, holder, attached)?;
            // An exec may have passed the old setting on meanwhile.
            let now = access::mm_of(pidfd, Access::Read)?;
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

    /// Has the entry of `file` brought up to date, and with a `requester` a table built. It waits for
    /// no longer than `max_wait_ms`. There is nobody to tell of a failure, but the listing shows
    /// it.
    pub(crate) fn request_table(
        &self,
        file: &File,
        mapped: Range<FileOffset>,
        requester: Option<Requester>,
    ) {
        let request = TableRequest {
            files: &self.files,
            file,
            mapped,
            requester,
            is_needed: &|| self.is_needed(file),
        };
        let wait = Wait::for_one(self.settings.max_wait_ms);
        let _ = request.obtain(wait);
    }
}
