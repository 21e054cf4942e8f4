// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's ioctls.

use crate::{
    abi,
    module::{self, DEVICE},
    sys, Address, End, Error, Format, Machine, Method, Process, Result, Sections, Text,
};
use serde::Serialize;
use std::{collections::BTreeMap, fs::File, io::ErrorKind, ops::Range, path::Path};

const EVERYTHING: abi::framewalk_target = abi::framewalk_target {
    pidfd: 0,
    flags: abi::FRAMEWALK_ALL,
};

/// What the module can do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The version of the ioctl ABI.
    pub abi_version: u32,
    /// The whole system is attached.
    pub all_attached: bool,
    /// The formats that are on, the preferred one first, then the other methods that are.
    pub methods: Vec<&'static str>,
    /// The instruction sets that it unwinds.
    pub machines: Vec<&'static str>,
    /// The kernel lacks the patches, and the module attaches by ftrace.
    pub stock: bool,
    /// What this kernel cannot do.
    pub lacks: Vec<Lack>,
    /// Its limits, by their names in `struct framewalk_info`.
    pub limits: BTreeMap<&'static str, u64>,
}

/// Something that a kernel cannot do.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Lack {
    /// Its row in the manual's table of kernels.
    pub name: &'static str,
    /// What follows from it.
    pub effect: &'static str,
}

impl Lack {
    fn all_in(flags: u32) -> Vec<Self> {
        let all = [
            (
                abi::FRAMEWALK_KERNEL_NO_DEFERRED,
                "deferred",
                "no `--call-graph fp,defer`, so a stack ends where it is paged out",
            ),
            (
                abi::FRAMEWALK_KERNEL_NO_VDSO_RULES,
                "vdso_rules",
                "the vDSO has no rules, so a sample in it can miss a caller",
            ),
            (
                abi::FRAMEWALK_KERNEL_STOCK,
                "setuid_callers",
                "a setuid or setgid caller needs CAP_SYS_PTRACE to act on another process",
            ),
        ];
        let present = all.into_iter().filter(|(flag, ..)| flags & flag != 0);
        present
            .map(|(_, name, effect)| Self { name, effect })
            .collect()
    }
}

/// Counts of walks and tables.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Walks, by the name of their [`End`].
    pub walks: BTreeMap<&'static str, u64>,
    /// Frames, by the name of their [`Method`].
    pub frames: BTreeMap<&'static str, u64>,
    /// Tables built.
    pub builds: u64,
    /// Builds that failed.
    pub failed_builds: u64,
    /// The tables that exist.
    pub tables: u64,
    /// Their memory.
    pub table_bytes: u64,
    /// The most memory that tables and builds have taken at once.
    pub peak_bytes: u64,
}

impl Stats {
    /// The walks that ended for one reason.
    pub fn ended(&self, end: End) -> u64 {
        self.walks.get(end.name()).copied().unwrap_or(0)
    }

    /// The frames that one method unwound.
    pub fn unwound(&self, method: Method) -> u64 {
        self.frames.get(method.name()).copied().unwrap_or(0)
    }

    /// All walks.
    pub fn all_walks(&self) -> u64 {
        self.walks.values().sum()
    }

    /// What has been counted since `earlier`. The tables are those of now.
    pub fn since(&self, earlier: &Self) -> Self {
        let difference = |now: &BTreeMap<&'static str, u64>, then: &BTreeMap<&str, u64>| {
            let less = |(&name, &count): (&&'static str, &u64)| {
                (name, count - then.get(name).unwrap_or(&0))
            };
            now.iter().map(less).collect()
        };
        Self {
            walks: difference(&self.walks, &earlier.walks),
            frames: difference(&self.frames, &earlier.frames),
            builds: self.builds - earlier.builds,
            failed_builds: self.failed_builds - earlier.failed_builds,
            ..*self
        }
    }
}

/// A table, or the reason why a file has none.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its file, as the first process to map it saw it. Empty for anonymous memory.
    pub path: Text,
    /// The file's inode number.
    pub inode: u64,
    /// The first address in a process's list, else the first file offset.
    pub start: u64,
    /// The one after the last.
    pub end: u64,
    /// It was registered for this process, not built from the file.
    pub private: bool,
    /// The formats that gave rows.
    pub formats: Vec<&'static str>,
    /// Its rows.
    pub rows: u32,
    /// The rows whose rule has no closed form.
    pub unsupported_rows: u32,
    /// Its memory.
    pub bytes: u64,
    /// Why there is no table.
    pub error: Option<String>,
    /// That is because its build has not ended, or has found no free slot.
    pub pending: bool,
}

/// The tables of a process.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tables {
    /// The process is attached.
    pub attached: bool,
    /// Its private tables, then the shared ones.
    pub tables: Vec<TableInfo>,
}

/// The names of a set of formats.
pub(crate) fn format_names(set: u32) -> Vec<&'static str> {
    let formats = Format::ALL
        .into_iter()
        .filter(|format| set & format.bit() != 0);
    formats.map(Format::name).collect()
}

/// `/dev/framewalk`. While it is open, the module cannot be unloaded.
#[derive(Debug)]
pub struct Device(pub(crate) File);

impl Device {
    /// Opens the device, or finds out why that cannot be done.
    pub fn open() -> Result<Self> {
        File::open(DEVICE)
            .map(Self)
            .map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => Error::Permission {
                    action: format!("open {DEVICE}"),
                    cure: "run as root, or open it to a group with the sample udev rule",
                },
                _ if !matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::ENODEV | libc::ENXIO)
                ) =>
                {
                    Error::on(DEVICE)(error)
                }
                _ if Path::new("/sys/module/framewalk").exists() => Error::NoDevice,
                _ => Error::NotLoaded,
            })
    }

    /// Opens the device, after loading the module if that is needed and the caller may.
    pub fn load() -> Result<Self> {
        match Self::open() {
            Err(Error::NotLoaded) if module::can_load() => {
                module::load().map_err(Error::NotLoadable)?;
                Self::open()
            }
            opened => opened,
        }
    }

    /// Another handle for the same open file, and so for its attachments and notes.
    pub fn try_clone(&self) -> Result<Self> {
        self.0.try_clone().map(Self).map_err(Error::on(DEVICE))
    }

    /// Whether the running kernel has the patches, if it lists its symbols.
    pub fn is_kernel_patched() -> Option<bool> {
        module::is_kernel_patched()
    }

    /// What the module can do.
    pub fn info(&self) -> Result<Info> {
        let raw = sys::get_info(&self.0).map_err(Process::current().error())?;
        let formats = raw
            .order
            .iter()
            .filter_map(|&number| Format::ALL.get(usize::from(number)));
        let others = [
            Method::Signal,
            Method::Code,
            Method::Leaf,
            Method::FramePointer,
        ]
        .into_iter();
        let others = others.filter(|&method| raw.methods & (1 << method as u32) != 0);
        let machines = raw
            .machines
            .into_iter()
            .filter_map(Machine::from_elf_number);
        Ok(Info {
            abi_version: raw.abi_version,
            all_attached: raw.flags & abi::FRAMEWALK_ALL != 0,
            methods: formats
                .map(|format| format.name())
                .chain(others.map(Method::name))
                .collect(),
            machines: machines.map(Machine::name).collect(),
            stock: raw.kernel & abi::FRAMEWALK_KERNEL_STOCK != 0,
            lacks: Lack::all_in(raw.kernel),
            limits: BTreeMap::from([
                ("max_nesting", raw.max_nesting.into()),
                ("max_rows", raw.max_rows.into()),
                ("max_rules", raw.max_rules.into()),
                ("max_section_bytes", raw.max_section_bytes),
                ("max_code_bytes", raw.max_code_bytes),
                ("base_work", raw.base_work),
                ("work_per_byte", raw.work_per_byte),
                ("max_process_bytes", raw.max_process_bytes),
                ("max_user_bytes", raw.max_user_bytes),
                ("max_total_bytes", raw.max_total_bytes),
                ("max_wait_ms", raw.max_wait_ms.into()),
            ]),
        })
    }

    /// The counters since the module was loaded.
    pub fn stats(&self) -> Result<Stats> {
        let raw = sys::get_stats(&self.0).map_err(Process::current().error())?;
        Ok(Stats {
            walks: End::ALL.map(End::name).into_iter().zip(raw.walks).collect(),
            frames: Method::ALL
                .map(Method::name)
                .into_iter()
                .zip(raw.frames)
                .collect(),
            builds: raw.builds,
            failed_builds: raw.failed_builds,
            tables: raw.tables,
            table_bytes: raw.table_bytes,
            peak_bytes: raw.peak_bytes,
        })
    }

    /// Has tables built for all that `process` and its future descendants map.
    pub fn attach(&self, process: &Process) -> Result {
        sys::set_attached(&self.0, process.target(), true).map_err(process.error())
    }

    /// Undoes [`Self::attach`] for this one process. Tables that exist stay in use.
    pub fn detach(&self, process: &Process) -> Result {
        sys::set_attached(&self.0, process.target(), false).map_err(process.error())
    }

    /// Has tables built for all that any process maps.
    pub fn attach_all(&self) -> Result {
        sys::set_attached(&self.0, EVERYTHING, true).map_err(Process::current().error())
    }

    /// Attaches a process, or else the machine, until this is dropped or the caller ends in any
    /// way. No other attachment or detachment has an effect on that.
    pub fn attach_while_open(&self, process: Option<&Process>) -> Result {
        self.lease(process, 0)
    }

    /// The same, and lets the recipes of [`Self::set_recipe`] read their memory. That takes the
    /// right to attach a debugger.
    pub fn attach_with_memory(&self, process: Option<&Process>) -> Result {
        self.lease(process, abi::FRAMEWALK_MEMORY)
    }

    fn lease(&self, process: Option<&Process>, flags: u32) -> Result {
        let mut target = process.map_or(EVERYTHING, Process::target);
        target.flags |= abi::FRAMEWALK_WHILE_OPEN | flags;
        let pid = process.map_or_else(std::process::id, Process::pid);
        sys::set_attached(&self.0, target, true).map_err(|errno| Error::from_module(errno, pid))
    }

    /// Undoes [`Self::attach_all`]. Processes that were attached one by one stay so.
    pub fn detach_all(&self) -> Result {
        sys::set_attached(&self.0, EVERYTHING, false).map_err(Process::current().error())
    }

    /// Gives the `code` of `process` a private table, in place of any that it overlaps. The
    /// sections' addresses are those in `process`. Without a `machine`, it is the caller's own.
    ///
    /// ```no_run
    /// use framewalk::{Address, Device, Process, Section, SectionKind, Sections};
    ///
    /// # let (code, eh_frame) = (Address(0)..Address(1), [0u8]);
    /// let mut sections = Sections::default();
    /// *sections.get_mut(SectionKind::EhFrame) = Section {
    ///     address: Address(eh_frame.as_ptr() as u64),
    ///     bytes: &eh_frame[..],
    /// };
    /// let (device, me) = (Device::open()?, Process::current());
    /// device.set_sections(&me, code.clone(), None, &sections)?;
    /// // Before the memory is used for other code:
    /// device.clear_sections(&me, code)?;
    /// # Ok::<(), framewalk::Error>(())
    /// ```
    pub fn set_sections(
        &self,
        process: &Process,
        code: Range<Address>,
        machine: Option<Machine>,
        sections: &Sections<&[u8]>,
    ) -> Result {
        let mut request = abi::framewalk_set_sections {
            pidfd: process.target().pidfd,
            start: code.start.0,
            end: code.end.0,
            machine: machine.map_or(0, |machine| machine.elf_number().into()),
            ..Default::default()
        };
        for (kind, section) in sections
            .iter()
            .filter(|(_, section)| !section.bytes.is_empty())
        {
            request.sections[kind as usize] = abi::framewalk_section {
                address: section.address.0,
                length: section.bytes.len() as u64,
                bytes: section.bytes.as_ptr() as u64,
            };
        }
        sys::set_sections(&self.0, request).map_err(process.error())
    }

    /// Drops the private tables of `process` that overlap `code`.
    pub fn clear_sections(&self, process: &Process, code: Range<Address>) -> Result {
        let request = abi::framewalk_clear_sections {
            pidfd: process.target().pidfd,
            flags: 0,
            start: code.start.0,
            end: code.end.0,
        };
        sys::clear_sections(&self.0, request).map_err(process.error())
    }

    /// Frees the tables of files that nobody maps, and counts the files.
    pub fn drop_unused(&self) -> Result<u32> {
        sys::drop_unused(&self.0).map_err(Process::current().error())
    }

    /// The tables that walks of `process` use.
    pub fn tables(&self, process: &Process) -> Result<Tables> {
        self.list(process.target()).map_err(process.error())
    }

    /// All shared tables.
    pub fn shared_tables(&self) -> Result<Vec<TableInfo>> {
        Ok(self
            .list(EVERYTHING)
            .map_err(Process::current().error())?
            .tables)
    }

    fn list(&self, target: abi::framewalk_target) -> sys::Raw<Tables> {
        let (mut tables, mut names) = (vec![Default::default(); 64], vec![0; 4096]);
        let listed = loop {
            let listed = sys::list_tables(&self.0, target, &mut tables, &mut names)?;
            let (count, size) = (listed.table_count as usize, listed.names_size as usize);
            if count <= tables.len() && size <= names.len() {
                break listed;
            }
            tables.resize(count * 2, Default::default());
            names.resize(size * 2, 0);
        };
        let describe = |raw: &abi::framewalk_table| TableInfo {
            path: names[raw.name_offset as usize..][..raw.name_length as usize].into(),
            inode: raw.inode,
            start: raw.start,
            end: raw.end,
            private: raw.flags & abi::FRAMEWALK_TABLE_PRIVATE != 0,
            formats: format_names(raw.formats),
            rows: raw.rows,
            unsupported_rows: raw.unsupported,
            bytes: raw.bytes,
            error: (raw.error != 0).then(|| Error::from_module(raw.error as i32, 0).to_string()),
            pending: matches!(raw.error as i32, libc::EINPROGRESS | libc::EBUSY),
        };
        Ok(Tables {
            attached: listed.state & abi::FRAMEWALK_STATE_ATTACHED != 0,
            tables: tables[..listed.table_count as usize]
                .iter()
                .map(describe)
                .collect(),
        })
    }
}
