// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The collector's hold on its directory: the lock, who owns the files, and writing them whole.

use framewalk_profile::{
    files::path_of,
    whole_file::{self, Owner, PARTIAL},
};
use rustix::{
    fs::{flock, linkat, AtFlags, FlockOperation, CWD},
    io::Errno,
};
use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// Profiles show every user's processes, and the kernel's symbols.
const PRIVATE: u32 = 0o600;

pub struct Disk {
    pub directory: PathBuf,
    /// It has the lock.
    handle: File,
    /// Who gets the files, if not we.
    owner: Option<Owner>,
}

/// Makes a directory and those above it, for `owner`.
fn create(directory: &Path, owner: Option<Owner>) -> io::Result<()> {
    let is_missing = |it: &&Path| !it.as_os_str().is_empty() && !it.exists();
    let missing: Vec<_> = directory.ancestors().take_while(is_missing).collect();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    for (path, owner) in missing.into_iter().zip(owner.into_iter().cycle()) {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        whole_file::give(
            &File::options().read(true).custom_flags(flags).open(path)?,
            owner,
        )?;
    }
    Ok(())
}

impl Disk {
    /// A directory that is made here goes to `caller`, and so do the files in one that is theirs.
    pub fn open(directory: &Path, caller: Option<Owner>) -> io::Result<Self> {
        create(directory, caller)?;
        let handle = File::open(directory)?;
        if flock(&handle, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(io::Error::other("another `framewalk collect` is using it"));
        }
        let _ = fs::remove_file(directory.join(PARTIAL));
        let uid = handle.metadata()?.uid();
        Ok(Self {
            directory: directory.into(),
            handle,
            owner: caller.filter(|caller| caller.0 == uid),
        })
    }

    /// Opens a file that is in the directory itself, and does not wait if it is a FIFO.
    fn open_file(&self, name: &str, options: &mut OpenOptions) -> io::Result<File> {
        options
            .mode(PRIVATE)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        options.open(self.directory.join(name))
    }

    /// Returns the size of a profile, after closing it to other users if all could read it.
    pub fn adopt(&self, name: &str) -> io::Result<u64> {
        let meta = self.directory.join(name).symlink_metadata()?;
        if meta.is_file() && meta.mode() & 0o004 != 0 {
            let _ = self
                .open_file(name, File::options().read(true))
                .and_then(|file| {
                    self.owner
                        .map_or(Ok(()), |owner| whole_file::give(&file, owner))?;
                    file.set_permissions(Permissions::from_mode(PRIVATE))
                });
        }
        Ok(meta.len())
    }

    /// Writes a file. It gets its name only once all of it is on the disk, and before that has
    /// none where the file system allows, so that a kill leaves nothing behind.
    pub fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let (partial, mut options) = (self.directory.join(PARTIAL), File::options());
        options.write(true).mode(PRIVATE);
        let fill = |mut file: File| {
            file.write_all(bytes)?;
            self.owner
                .map_or(Ok(()), |owner| whole_file::give(&file, owner))?;
            file.sync_data().map(|()| file)
        };
        let link = |file| {
            Ok(linkat(
                CWD,
                path_of(&file),
                CWD,
                &partial,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        let written = match options
            .clone()
            .custom_flags(libc::O_TMPFILE)
            .open(&self.directory)
        {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => options
                .create_new(true)
                .open(&partial)
                .and_then(fill)
                .map(drop),
            nameless => nameless.and_then(fill).and_then(link),
        };
        let named = written.and_then(|()| fs::rename(&partial, self.directory.join(name)));
        named.inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    pub fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.open_file(name, File::options().append(true).create(true))?
            .write_all(bytes)
    }

    pub fn read(&self, name: &str) -> io::Result<String> {
        io::read_to_string(self.open_file(name, File::options().read(true))?)
    }

    pub fn rename(&self, old: &str, new: &str) -> io::Result<()> {
        fs::rename(self.directory.join(old), self.directory.join(new))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.directory.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// Makes the names last.
    pub fn sync(&self) {
        let _ = self.handle.sync_all();
    }
}

/// The directory can be an ordinary user's, while the collector is root.
#[cfg(test)]
#[test]
fn a_link_in_the_directory_is_not_followed() {
    let scratch = tempfile::tempdir().unwrap();
    let disk = Disk::open(&scratch.path().join("profiles"), None).unwrap();
    let outside = scratch.path().join("outside");
    fs::write(&outside, "untouched").unwrap();
    std::os::unix::fs::symlink(&outside, disk.directory.join("link")).unwrap();
    assert!(disk.read("link").is_err() && disk.append("link", b"more").is_err());
    disk.write("link", b"new").unwrap();
    assert_eq!(disk.read("link").unwrap(), "new");
    assert_eq!(fs::read_to_string(outside).unwrap(), "untouched");
}
