// SPDX-License-Identifier: GPL-2.0

//! `/dev/framewalk`: copying the ioctls' arguments, and the ioctls that only report.

use crate::{
    attachment::{Holder, Lease},
    listing, sections,
    state::State,
    sys::{
        self, backend, gfp,
        mm::{self, Access},
        task,
        uapi::{
            self, framewalk_clear_sections, framewalk_info, framewalk_list, framewalk_stats,
            framewalk_target,
        },
        user::{self, Plain},
    },
    unwind::{limits, End, Machine, Method, SectionKind},
};
use core::{mem::offset_of, sync::atomic::Ordering::Relaxed};
use kernel::{
    ioctl::{_IO, _IOC_DIR, _IOC_NR, _IOC_SIZE, _IOC_TYPE, _IOR, _IOW, _IOWR},
    prelude::*,
    sync::Arc,
    uaccess::UserSlice,
};

// The unwinder's numbers are the ABI's.
crate::check_against_header!(uapi, Method, End);
static_assert!(SectionKind::Extab as u32 == uapi::FRAMEWALK_SECTION_EXTAB);

const NONE: u32 = _IOC_DIR(_IO(0, 0));
const OUT: u32 = _IOC_DIR(_IOR::<()>(0, 0));
const IN: u32 = _IOC_DIR(_IOW::<()>(0, 0));
const IN_OUT: u32 = _IOC_DIR(_IOWR::<()>(0, 0));

/// Reads a struct of `size` bytes. What this kernel does not know of it must be zero.
fn read_sized<T: Plain>(from: UserPtr, size: usize) -> Result<T> {
    if size < size_of::<T>() {
        return Err(EINVAL);
    }
    let mut reader = UserSlice::new(from, size).reader();
    let mut value = T::default();
    reader.read_slice(value.as_mut_bytes())?;
    while !reader.is_empty() {
        let mut byte = [0];
        reader.read_slice(&mut byte)?;
        if byte != [0] {
            return Err(E2BIG);
        }
    }
    Ok(value)
}

/// Writes a struct of `size` bytes. What this kernel does not know of it becomes zero.
pub(crate) fn write_sized<T: Plain>(to: UserPtr, size: usize, value: &T) -> Result {
    write_grown(to, size, value, size_of::<T>())
}

/// The same for a struct that had `first_size` bytes when it was released. A caller gets what fits.
fn write_grown<T: Plain>(to: UserPtr, size: usize, value: &T, first_size: usize) -> Result {
    if size < first_size {
        return Err(EINVAL);
    }
    let bytes = value.as_bytes();
    let mut writer = UserSlice::new(to, size).writer();
    writer.write_slice(bytes.get(..size).unwrap_or(bytes))?;
    while !writer.is_empty() {
        writer.write_slice(&[0])?;
    }
    Ok(())
}

/// The process that a request is for, or `None` for the whole system.
fn target(pidfd: i32, flags: u32) -> Result<Option<i32>> {
    match (flags, pidfd) {
        (0, _) => Ok(Some(pidfd)),
        // It shows every user's files to the decoders, and their names to the caller.
        (uapi::FRAMEWALK_ALL, 0) => task::require_admin().map(|()| None),
        _ => Err(EINVAL),
    }
}

/// This and the next two are not inlined, which keeps their structs off the stack of `ATTACH`.
#[inline(never)]
fn write_info(state: &State, at: UserPtr, size: usize) -> Result {
    let settings = &state.settings;
    let used = Method::ALL
        .into_iter()
        .filter(|&method| settings.uses(method));
    let info = framewalk_info {
        abi_version: uapi::FRAMEWALK_ABI_VERSION,
        flags: if state.machine.holds() {
            uapi::FRAMEWALK_ALL
        } else {
            0
        },
        methods: used.fold(0, |set, method| set | (1 << method as u32)),
        order: [0, 1, 2, 3].map(|i| {
            settings
                .formats
                .get(i)
                .map_or(u8::MAX, |&format| format as u8)
        }),
        machines: sections::MACHINES.map(|machine| machine.map_or(0, Machine::elf_number)),
        max_nesting: limits::NESTING as u32,
        max_rows: limits::ROWS as u32,
        max_rules: limits::RULES as u32,
        max_section_bytes: settings.max_section_bytes,
        max_code_bytes: limits::CODE_SPAN,
        base_work: limits::BASE_WORK,
        work_per_byte: limits::WORK_PER_BYTE,
        max_process_bytes: settings.max_process_bytes as u64,
        max_user_bytes: settings.max_user_bytes as u64,
        max_total_bytes: settings.max_total_bytes as u64,
        kernel: sys::kernel_flags() | state.vdsos.kernel_flags(),
        max_wait_ms: settings.max_wait_ms as u32,
    };
    write_grown(at, size, &info, offset_of!(framewalk_info, kernel))
}

#[inline(never)]
fn write_stats(state: &State, at: UserPtr, size: usize) -> Result {
    let mut stats = framewalk_stats {
        builds: state.files.builds.load(Relaxed),
        failed_builds: state.files.failed_builds.load(Relaxed),
        tables: state.files.quota.total.tables.load(Relaxed) as u64,
        table_bytes: state.files.quota.total.table_bytes.load(Relaxed) as u64,
        peak_bytes: state.files.quota.total.peak_bytes.load(Relaxed) as u64,
        ..Default::default()
    };
    for counters in state.cpus.counters() {
        let walks = stats.walks.iter_mut().zip(&counters.walks);
        for (sum, counter) in Iterator::chain(walks, stats.frames.iter_mut().zip(&counters.frames))
        {
            *sum = sum.wrapping_add(counter.get());
        }
    }
    write_grown(at, size, &stats, offset_of!(framewalk_stats, peak_bytes))
}

#[inline(never)]
fn set_sections(state: &State, at: UserPtr, size: usize) -> Result {
    sections::set(state, &read_sized(at, size)?)
}

pub(crate) struct Device {
    state: Arc<State>,
    lease: Arc<Lease>,
}

impl Device {
    fn set_attached(&self, request: framewalk_target, attached: bool) -> Result {
        let holder = match request.flags & uapi::FRAMEWALK_WHILE_OPEN {
            0 => Holder::Lasting,
            _ => Holder::File(&self.lease),
        };
        let pidfd = target(request.pidfd, request.flags & !uapi::FRAMEWALK_WHILE_OPEN)?;
        match pidfd {
            _ if attached => self.state.attach(pidfd, holder)?,
            Some(pidfd) => drop(self.state.set_attached(pidfd, holder, false)?),
            None => self.state.machine.set(holder, false),
        }
        Ok(())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.state.machine.close(&self.lease);
    }
}

impl user::Device for Device {
    fn open() -> Result<Self> {
        Ok(Self {
            state: backend::registered().ok_or(ENODEV)?,
            lease: Arc::new(Lease::default(), gfp())?,
        })
    }

    fn ioctl(&self, cmd: u32, arg: usize) -> Result<isize> {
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
                let mm = mm::of_process(request.pidfd, Access::Modify)?;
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
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }
}
