// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writing a file whole or not at all, for its owner's eyes alone.

use rustix::process::geteuid;
use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::fchown,
    path::Path,
};

/// How the name of a file starts while it is written. Only a kill leaves one behind.
pub const PARTIAL: &str = ".partial";

/// A user and a group.
pub type Owner = (u32, u32);

/// The user who has made us root by sudo.
pub fn sudo_caller() -> Option<Owner> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID")
        .zip(id("SUDO_GID"))
        .filter(|_| geteuid().is_root())
}

/// Gives a file to `owner`, unless its file system has no owners or does not let root do that.
pub fn give(file: &File, (uid, gid): Owner) -> io::Result<()> {
    match fchown(file, Some(uid), Some(gid)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::EINVAL)) => Ok(()),
        result => result,
    }
}

/// Puts a file with mode 0600 at `path`, once all of it is on the disk. After an error, what was
/// at `path` is untouched. A symbolic link is replaced, not followed.
pub fn write(path: &Path, bytes: &[u8], owner: Option<Owner>) -> io::Result<()> {
    let mut file =
        tempfile::Builder::new()
            .prefix(PARTIAL)
            .make_in(path.with_file_name("."), |path| {
                use std::os::unix::fs::OpenOptionsExt;
                // tempfile's own way to open it would hide the errno from the caller.
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)
            })?;
    file.as_file_mut().write_all(bytes)?;
    if let Some(owner) = owner {
        give(file.as_file(), owner)?;
    }
    file.as_file().sync_data()?;
    file.persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}

/// Writes an output that the user has named, and gives it to the caller of sudo. A device, a FIFO
/// or an open file such as `/dev/stdout` is written in place. A symbolic link is followed.
pub fn write_output(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let is_open_file = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|it| path.starts_with(it));
    match path.metadata() {
        Ok(meta) if is_open_file || !meta.is_file() => fs::write(path, bytes),
        Ok(_) => write(&path.canonicalize()?, bytes, sudo_caller()),
        Err(error) if error.kind() == ErrorKind::NotFound => match path.read_link() {
            Ok(target) => write_output(&path.with_file_name(".").join(target), bytes),
            Err(_) => write(path, bytes, sudo_caller()),
        },
        Err(error) => Err(error),
    }
}
