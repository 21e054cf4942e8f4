// SPDX-License-Identifier: GPL-2.0

//! Opening and recognising files whose names others have chosen.

use framewalk::Error;
use object::{Object, ReadCache};
use std::{
    fmt::Write,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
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

pub fn build_id(file: &File) -> Option<Vec<u8>> {
    let cache = ReadCache::new(file);
    Some(object::File::parse(&cache).ok()?.build_id().ok()??.to_vec())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The error for a file that is not what it should be.
pub fn unusable(path: &Path, why: impl ToString) -> Error {
    Error::on(path)(io::Error::other(why.to_string()))
}

#[cfg(test)]
#[test]
fn only_regular_files_are_opened() {
    use rustix::fs::{mknodat, FileType, Mode, CWD};
    // An attempt to open this kind of node would show, as ENXIO.
    let directory = tempfile::tempdir().unwrap();
    let node = directory.path().join("node");
    mknodat(CWD, &node, FileType::Socket, Mode::RWXU, 0).unwrap();
    let error = framewalk::Binary::open(&node).err().unwrap().to_string();
    assert!(error.ends_with("not a regular file"), "{error}");
    assert!(framewalk::Binary::open(&std::env::current_exe().unwrap()).is_ok());
}
