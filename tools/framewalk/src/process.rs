// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Processes, and what /proc says about them.

use crate::{abi, binary::open_regular, Address, Error, Result, Text};
use framewalk_unwind::FileOffset;
use rustix::{
    io::Errno,
    process::{pidfd_open, Pid, PidfdFlags},
};
use std::{
    fs::{self, File},
    io::ErrorKind,
    ops::Range,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mapping {
    /// Its addresses.
    pub addresses: Range<Address>,
    /// It is executable.
    pub executable: bool,
    /// Where it starts in its file.
    pub offset: u64,
    /// The file's inode number, or 0.
    pub inode: u64,
    /// The file's path, a name in brackets, or nothing.
    pub path: Text,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || std::str::from_utf8(fields.next()?).ok();
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        let (permissions, offset, _device, inode) = (next()?, next()?, next()?, next()?);
        Some(Self {
            addresses: Address(hex(start)?)..Address(hex(end)?),
            executable: permissions.contains('x'),
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_ascii_start().into(),
        })
    }

    /// Its length.
    pub fn size(&self) -> u64 {
        self.addresses.end.since(self.addresses.start)
    }

    /// The address at which offset 0 of its file would be.
    pub fn origin(&self) -> Address {
        self.addresses.start.minus(self.offset)
    }

    /// The part of its file that it maps.
    pub fn offsets(&self) -> Range<FileOffset> {
        FileOffset(self.offset)..FileOffset(self.offset).plus(self.size())
    }
}

/// A process. It stays the same one even if its id is reused.
#[derive(Debug)]
pub struct Process {
    pid: u32,
    pidfd: Option<OwnedFd>,
}

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        Self {
            pid: std::process::id(),
            pidfd: None,
        }
    }

    /// The process with an id.
    pub fn open(pid: u32) -> Result<Self> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw);
        match pidfd_open(id.ok_or(Error::NoSuchProcess(pid))?, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Self {
                pid,
                pidfd: Some(pidfd),
            }),
            Err(Errno::SRCH | Errno::NOENT | Errno::INVAL) => Err(Error::NoSuchProcess(pid)),
            Err(errno) => Err(Error::on("pidfd_open")(errno.into())),
        }
    }

    /// The process that has the thread with an id.
    pub fn of_thread(tid: u32) -> Result<Self> {
        let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
        let pid = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("Tgid:\t")?.parse().ok());
        Self::open(pid.unwrap_or(tid))
    }

    /// Every process that /proc shows.
    pub fn all() -> Result<impl Iterator<Item = Self>> {
        let entries = fs::read_dir("/proc").map_err(Error::on("/proc"))?;
        Ok(entries
            .filter_map(|entry| Self::open(entry.ok()?.file_name().to_str()?.parse().ok()?).ok()))
    }

    /// Another handle for the same process.
    pub fn try_clone(&self) -> Result<Self> {
        let pidfd = self.pidfd.as_ref().map(OwnedFd::try_clone).transpose();
        let pidfd = pidfd.map_err(Error::on("dup"))?;
        Ok(Self { pidfd, ..*self })
    }

    /// Its id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its command name.
    pub fn name(&self) -> Text {
        let comm = fs::read(format!("/proc/{}/comm", self.pid)).unwrap_or_default();
        comm.strip_suffix(b"\n").unwrap_or(&comm).into()
    }

    /// Its mappings.
    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        let maps = fs::read(self.proc("maps")).map_err(|error| self.proc_error(error))?;
        Ok(maps
            .split(|&byte| byte == b'\n')
            .filter_map(Mapping::parse)
            .collect())
    }

    /// Some of its memory.
    pub fn read(&self, address: Address, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read =
            File::open(self.proc("mem")).and_then(|mem| mem.read_exact_at(&mut bytes, address.0));
        read.map(|()| bytes).map_err(|error| self.proc_error(error))
    }

    /// The file of a mapping, even if it is deleted or in another mount namespace.
    pub fn open_mapped(&self, mapping: &Mapping) -> Result<File> {
        let Range { start, end } = mapping.addresses;
        // Only the first way is sure to work, but it takes root.
        let ways = [
            self.proc(&format!("map_files/{:x}-{:x}", start.0, end.0)),
            self.in_root(mapping.path.as_path()),
            self.proc("exe"),
        ];
        let is_mapped = |file: &File| {
            file.metadata()
                .is_ok_and(|meta| meta.ino() == mapping.inode)
        };
        let mut files = ways
            .iter()
            .enumerate()
            .filter_map(|(way, path)| Some((way, open_regular(path).ok()?)));
        let found = files.find(|(way, file)| *way == 0 || is_mapped(file));
        found
            .map(|(_, file)| file)
            .ok_or_else(|| Error::Permission {
                action: format!("read {}", mapping.path),
                cure: "run as root, or use `framewalk attach`, which lets the kernel read it",
            })
    }

    /// A value that is the same for processes in which paths lead to the same files.
    pub fn view_of_files(&self) -> Result<[u64; 3]> {
        let meta = |name| fs::metadata(self.proc(name)).map_err(|error| self.proc_error(error));
        let root = meta("root")?;
        Ok([meta("ns/mnt")?.ino(), root.dev(), root.ino()])
    }

    /// The path by which we reach what the process knows as `path`.
    pub(crate) fn in_root(&self, path: &Path) -> PathBuf {
        self.proc("root")
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The ids of its threads.
    pub fn threads(&self) -> impl Iterator<Item = u32> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid));
        let entries = entries.into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Another of its threads, if the main thread has ended and the process goes on.
    pub fn surviving_thread(&self) -> Option<u32> {
        let program = |tid| fs::read_link(format!("/proc/{tid}/exe"));
        let error = program(self.pid).err()?;
        (error.kind() == ErrorKind::NotFound)
            .then(|| self.threads().find(|&tid| program(tid).is_ok()))?
    }

    /// The path of one of its files in /proc. A main thread that has ended shows no memory and no
    /// files, so the path is then another thread's.
    pub fn proc(&self, name: &str) -> PathBuf {
        let tid = self.surviving_thread().unwrap_or(self.pid);
        format!("/proc/{tid}/{name}").into()
    }

    fn proc_error(&self, error: std::io::Error) -> Error {
        match error.kind() {
            _ if error.raw_os_error() == Some(libc::ESRCH) => Error::NoSuchProcess(self.pid),
            ErrorKind::NotFound => Error::NoSuchProcess(self.pid),
            ErrorKind::PermissionDenied => self.error()(libc::EACCES),
            _ => Error::on(self.proc(""))(error),
        }
    }

    pub(crate) fn target(&self) -> abi::framewalk_target {
        abi::framewalk_target {
            pidfd: self
                .pidfd
                .as_ref()
                .map_or(abi::FRAMEWALK_SELF, AsRawFd::as_raw_fd),
            flags: 0,
        }
    }

    /// Explains the errno of an ioctl about this process.
    pub(crate) fn error(&self) -> impl FnOnce(i32) -> Error {
        let pid = self.pid;
        move |errno| Error::from_module(errno, pid)
    }
}
