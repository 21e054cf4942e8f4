// SPDX-License-Identifier: GPL-2.0

//! `/dev/framewalk`: from each ioctl to the code that serves it.

use super::{
    info::{write_info, write_stats},
    listing, notes, recipe, sections,
    sized::{read_sized, write_sized},
};
use crate::{
    process::attachment::{Holder, Lease, Right},
    state::ModuleState,
    sys::{
        access, gfp,
        mm::Access,
        task,
        uapi::{self, framewalk_clear_sections, framewalk_list, framewalk_target},
    },
    unwind::{End, Method, SectionKind},
};
use kernel::{
    ioctl::{_IO, _IOC_DIR, _IOC_NR, _IOC_SIZE, _IOC_TYPE, _IOR, _IOW, _IOWR},
    prelude::*,
    sync::Arc,
};

// The unwinder's numbers are the ABI's.
crate::check_against_header!(uapi, Method, End);
static_assert!(SectionKind::Extab as u32 == uapi::FRAMEWALK_SECTION_EXTAB);

const NONE: u32 = _IOC_DIR(_IO(0, 0));
const OUT: u32 = _IOC_DIR(_IOR::<()>(0, 0));
const IN: u32 = _IOC_DIR(_IOW::<()>(0, 0));
const IN_OUT: u32 = _IOC_DIR(_IOWR::<()>(0, 0));

/// The process that a request is for, or `None` for the whole system.
fn target(pidfd: i32, flags: u32) -> Result<Option<i32>> {
    match (flags, pidfd) {
        (0, _) => Ok(Some(pidfd)),
        // It shows every user's files to the decoders, and their names to the caller.
        (uapi::FRAMEWALK_ALL, 0) => task::require_admin().map(|()| None),
        _ => Err(EINVAL),
    }
}

/// It is not inlined, which keeps its struct off the stack of `ATTACH`.
#[inline(never)]
fn set_sections(state: &ModuleState, at: UserPtr, size: usize) -> Result {
    sections::set(state, &read_sized(at, size)?).map(|()| state.cpus.keep_readings())
}

/// An open file of the device.
pub(crate) struct Device {
    state: Arc<ModuleState>,
    lease: Arc<Lease>,
}

impl Device {
    fn set_attached(&self, request: framewalk_target, attached: bool) -> Result {
        const WITH_MEMORY: u32 = uapi::FRAMEWALK_WHILE_OPEN | uapi::FRAMEWALK_MEMORY;
        let holder = match request.flags & WITH_MEMORY {
            0 => Holder::Lasting,
            uapi::FRAMEWALK_WHILE_OPEN => Holder::File(&self.lease, Right::Walks),
            WITH_MEMORY if attached => Holder::File(&self.lease, Right::Memory),
            _ => return Err(EINVAL),
        };
        let pidfd = target(request.pidfd, request.flags & !WITH_MEMORY)?;
        if let (None, Holder::File(_, Right::Memory)) = (pidfd, holder) {
            task::require_ptrace()?;
        }
        match pidfd {
            _ if attached => self.state.attach(pidfd, holder)?,
            Some(pidfd) => drop(self.state.set_attached(pidfd, holder, false)?),
            None => self.state.machine.set(holder, false),
        }
        if attached {
            self.state.cpus.keep_readings();
        }
        Ok(())
    }

    pub(crate) fn open(state: Arc<ModuleState>) -> Result<Self> {
        let lease = Arc::new(Lease::default(), gfp())?;
        Ok(Self { state, lease })
    }

    pub(crate) fn ioctl(&self, cmd: u32, arg: usize) -> Result<isize> {
        let state = &*self.state;
        if _IOC_TYPE(cmd) != uapi::FRAMEWALK_IOCTL_TYPE {
            return Err(ENOTTY);
        }
        let (at, size) = (UserPtr::from_addr(arg), _IOC_SIZE(cmd));
        match (_IOC_NR(cmd), _IOC_DIR(cmd)) {
            (uapi::FRAMEWALK_NR_GET_INFO, OUT) => write_info(state, at, size)?,
            (uapi::FRAMEWALK_NR_GET_STATS, OUT) => write_stats(state, at, size)?,
            (uapi::FRAMEWALK_NR_SET_SECTIONS, IN) => set_sections(state, at, size)?,
            (uapi::FRAMEWALK_NR_CLEAR_SECTIONS, IN) => {
                let request: framewalk_clear_sections = read_sized(at, size)?;
                if request.flags != 0 {
                    return Err(EINVAL);
                }
                let addresses = sections::addresses(request.start, request.end)?;
                let mm = access::mm_of(request.pidfd, Access::Modify)?;
                state.processes.clear(&mm, addresses)?;
            }
            (number @ (uapi::FRAMEWALK_NR_ATTACH | uapi::FRAMEWALK_NR_DETACH), IN) => {
                self.set_attached(read_sized(at, size)?, number == uapi::FRAMEWALK_NR_ATTACH)?;
            }
            (uapi::FRAMEWALK_NR_LIST_TABLES, IN_OUT) => {
                let mut request: framewalk_list = read_sized(at, size)?;
                let pidfd = target(request.pidfd, request.flags)?;
                listing::list(state, &mut request, pidfd)?;
                write_sized(at, size, &request)?;
            }
            (uapi::FRAMEWALK_NR_DROP_UNUSED, NONE) if size == 0 => {
                task::require_admin()?;
                return Ok(state.files.drop_unused() as isize);
            }
            (uapi::FRAMEWALK_NR_START_NOTES, IN) => {
                notes::start(&state.listeners, &self.lease, at, size)?
            }
            (uapi::FRAMEWALK_NR_READ_NOTES, IN_OUT) => {
                notes::read(&state.listeners, &self.lease, at, size)?
            }
            (uapi::FRAMEWALK_NR_SET_RECIPE, IN) => recipe::set(state, &self.lease, at, size)?,
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.state.close(&self.lease);
    }
}
