// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Opening and recognising files whose names others have chosen.

use object::{Object, ReadCache};
use rustix::fs::{memfd_create, MemfdFlags};
use std::{
    fs::{self, File, Metadata},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// A path that leads to an open file, wherever that is.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens a regular file, with more flags. A device or a FIFO is not even opened.
pub fn open(path: &Path, flags: i32) -> Option<File> {
    let mut options = File::options();
    let place = options
        .read(true)
        .custom_flags(libc::O_PATH | flags)
        .open(path)
        .ok()?;
    place.metadata().ok().filter(|meta| meta.is_file())?;
    options
        .custom_flags(libc::O_NONBLOCK)
        .open(path_of(&place))
        .ok()
}

/// A nameless file with these contents.
pub(crate) fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("framewalk", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).map(|()| file)
}

pub fn build_id(file: &File) -> Option<Vec<u8>> {
    let cache = ReadCache::new(file);
    Some(object::File::parse(&cache).ok()?.build_id().ok()??.to_vec())
}

/// When the contents of a file may last have changed, in nanoseconds since the epoch.
///
/// `cp -p` puts the time of modification back, so that of the status counts too. But not for a
/// file that has been linked, as perf's cache does, or deleted: both change only the status.
pub fn changed_at(meta: &Metadata) -> u64 {
    let nanoseconds = |seconds: i64, rest: i64| {
        (seconds.max(0) as u64)
            .saturating_mul(1_000_000_000)
            .saturating_add(rest as u64)
    };
    match meta.nlink() {
        1 => nanoseconds(meta.ctime(), meta.ctime_nsec()),
        _ => nanoseconds(meta.mtime(), meta.mtime_nsec()),
    }
}

/// The directory in /proc with the root and the mappings of a process. Once its main thread has
/// ended, that is another thread's.
pub fn proc_directory(pid: i32) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{pid}"));
    let others = std::iter::once_with(|| fs::read_dir(own.join("task")));
    let others = others.flatten().flatten().flatten();
    let live = std::iter::once(own.clone())
        .chain(others.map(|thread| Path::new("/proc").join(thread.file_name())))
        .find(|it| it.join("root").read_link().is_ok());
    live.unwrap_or(own)
}

#[cfg(test)]
#[test]
fn only_regular_files_are_opened() {
    use rustix::fs::{mknodat, FileType, Mode, CWD};
    let directory = tempfile::tempdir().unwrap();
    let node = directory.path().join("node");
    mknodat(CWD, &node, FileType::Fifo, Mode::RWXU, 0).unwrap();
    assert!(open(&node, 0).is_none());
    assert!(open(&std::env::current_exe().unwrap(), 0).is_some());
}
