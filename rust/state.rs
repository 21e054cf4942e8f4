// SPDX-License-Identifier: GPL-2.0

//! All of the module's state.

use crate::{
    process::{
        attachment::{Holder, Lease, MachineAttachment, Right},
        listeners::Listeners,
        recipes::Recipe,
        registry::{Process, Processes},
    },
    settings::Settings,
    sys::{
        access, file, gfp,
        mm::{Access, MmId, Object},
        percpu::PerCpu,
        pid::Target,
        rcu_map::InRcu,
        time::Instant,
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
    prelude::*,
    sync::{rcu, Arc},
};

pub(crate) struct ModuleState {
    pub(crate) files: Arc<Files>,
    pub(crate) processes: Processes,
    pub(crate) listeners: Listeners,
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
            listeners: Listeners::new()?,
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

    /// Since when `mm` has been profiled, and so has waited for the check of any changed file that
    /// it has mapped. Any context.
    fn profiled_since(&self, mm: MmId, rcu: InRcu<'_>) -> Option<Instant> {
        let own = self
            .processes
            .get(mm, rcu)
            .and_then(Process::profiled_since);
        Iterator::chain(own.into_iter(), self.machine.since()).min()
    }

    /// Whether a walk of the current task may use the tables of `entry`. Any context.
    ///
    /// While a changed file is being checked, its old rules serve only processes that were profiled
    /// before the change was seen. Any other may have mapped the new contents without waiting.
    #[inline]
    pub(crate) fn may_use(&self, entry: &FileEntry, rcu: InRcu<'_>) -> bool {
        entry.version.is_valid(|deadline| {
            let since = self.profiled_since(MmId::current(), rcu);
            since.is_some_and(|since| since.plus(self.settings.max_wait_ms) < deadline)
        })
    }

    /// Whether the file of `recipe` still has the contents that this was written for. Any context.
    #[inline]
    pub(crate) fn is_current(&self, recipe: &Recipe, rcu: InRcu<'_>) -> bool {
        self.entry(recipe.object, rcu).is_some_and(|entry| {
            Arc::ptr_eq(&entry.version, &recipe.version) && !recipe.version.is_retired()
        })
    }

    /// Whether `mm` is attached or has private tables.
    pub(crate) fn is_profiled(&self, mm: MmId) -> bool {
        self.profiled_since(mm, InRcu::new(&rcu::read_lock()))
            .is_some()
    }

    /// Ends all that `lease` has attached, and its notes.
    pub(crate) fn close(&self, lease: &Arc<Lease>) {
        self.listeners.remove(lease);
        if lease.close() {
            self.processes.forget(lease);
        }
        self.machine.set(Holder::File(lease, Right::Walks), false);
    }

    /// Attaches or detaches a process.
    pub(crate) fn set_attached(
        &self,
        pidfd: i32,
        holder: Holder<'_>,
        attached: bool,
    ) -> Result<Target> {
        let access = match holder {
            Holder::File(_, Right::Memory) => Access::Modify,
            _ => Access::Read,
        };
        let mut target = access::target(pidfd, access)?;
        loop {
            self.processes.set_attached(&target.mm, holder, attached)?;
            // An exec may have passed the old setting on meanwhile.
            let now = access::target(pidfd, access)?;
            if MmId::of(&now.mm) == MmId::of(&target.mm) {
                return Ok(target);
            }
            target = now;
        }
    }

    /// Attaches a process or the machine, and has tables built for what is mapped already.
    pub(crate) fn attach(&self, pidfd: Option<i32>, holder: Holder<'_>) -> Result {
        let mut sweep = Sweep::new(&self.files, self.settings.max_wait_ms);
        match pidfd {
            Some(pidfd) => {
                // Its own user pays, so that its stalled files take nothing from whoever attaches.
                let target = self.set_attached(pidfd, holder, true)?;
                sweep.visit(&target.mm, User(target.paying_uid))?;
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

    /// Has the entry of `file` brought up to date, and with a `requester` a table built. There is
    /// nobody to tell of a failure, but the listing shows it.
    pub(crate) fn request_table(
        &self,
        file: &File,
        mapped: Range<FileOffset>,
        requester: Option<Requester>,
        waits: bool,
    ) {
        let request = TableRequest {
            files: &self.files,
            file,
            mapped,
            requester,
            is_needed: &|| {
                self.machine.holds() || file::is_run_by(file, &|mm| self.is_profiled(mm))
            },
        };
        match waits {
            true => _ = request.obtain(Wait::for_one(self.settings.max_wait_ms)),
            false => request.start_check(),
        }
    }
}
