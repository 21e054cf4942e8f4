// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! perf's output file, and the earlier recordings that a run puts at risk.
//!
//! Before it starts the command, perf deletes `perf.data.old` and gives that name to `perf.data`.
//! So we set `perf.data.old` aside, and undo all of that if the run turns out to be a mistake.

use framewalk_profile::whole_file::{self, Owner};
use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.components().as_path().as_os_str(), suffix.as_ref()]).into()
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|meta| meta.ino())
}

/// Removes a recording. With `--threads` or `--kcore`, perf makes a directory of it.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata()?.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    }
}

/// The start of a recording's header, if it has one.
fn header(recording: &Path) -> Option<[u8; 56]> {
    let inner = recording.join("data");
    let path = [recording, &inner].into_iter().find(|it| it.is_file())?;
    let mut header = [0; 56];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    header.starts_with(b"PERFILE2").then_some(header)
}

/// Whether perf has come to its end, at which it writes the size of the data into the header.
pub fn is_finished(recording: &Path) -> bool {
    header(recording).is_some_and(|header| header[48..] != [0; 8])
}

/// The recordings that perf can have made under a name, each with the time of its last change.
/// With `--switch-output` or `--timestamp-filename`, it adds a number to the name.
fn dated_files(data: &Path) -> HashSet<(PathBuf, i64, i64)> {
    let prefix = [data.file_name().unwrap_or_default().as_bytes(), b"."].concat();
    let beside = fs::read_dir(data.with_file_name("."))
        .into_iter()
        .flatten()
        .flatten();
    let numbered = beside.map(|entry| entry.file_name()).filter(|name| {
        let number = name.as_bytes().strip_prefix(&prefix[..]);
        number.is_some_and(|it| it.len() > 8 && it.iter().all(u8::is_ascii_digit))
    });
    let paths = numbered
        .map(|name| data.with_file_name(name))
        .chain([data.into()]);
    let dated = |path: PathBuf| {
        let meta = path.metadata().ok()?;
        (meta.is_dir() || meta.len() != 0).then(|| (path, meta.mtime(), meta.mtime_nsec()))
    };
    paths.filter_map(dated).collect()
}

/// The output of one run. When it is dropped, the files are as perf alone would have left them.
pub struct DataFile {
    path: PathBuf,
    old: PathBuf,
    earlier: HashSet<(PathBuf, i64, i64)>,
    /// The inode of what had the name before the run.
    predecessor: Option<u64>,
    /// Where `old` has been put.
    aside: Option<PathBuf>,
}

impl DataFile {
    pub fn before_run(path: &Path) -> io::Result<Self> {
        let (old, mut aside) = (with_suffix(path, ".old"), None);
        let has_contents = path.metadata().is_ok_and(|it| it.len() != 0);
        // perf refuses to delete a directory that is no recording, and we leave that to it.
        if has_contents && inode(&old).is_some() && (!old.is_dir() || header(&old).is_some()) {
            let prefix = with_suffix(old.file_name().unwrap_or_default().as_ref(), ".");
            let mut builder = tempfile::Builder::new();
            let moved =
                builder
                    .prefix(&prefix)
                    .make_in(old.with_file_name("."), |name| match inode(name) {
                        Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
                        None => fs::rename(&old, name),
                    });
            aside = Some(moved?.keep()?.1);
        }
        Ok(Self {
            path: path.into(),
            old,
            earlier: dated_files(path),
            predecessor: inode(path),
            aside,
        })
    }

    /// The recordings that the run has made. If perf did not get as far as that, there are none.
    pub fn recordings(&self) -> Vec<PathBuf> {
        let now = dated_files(&self.path);
        let mut paths: Vec<_> = now
            .difference(&self.earlier)
            .map(|it| it.0.clone())
            .collect();
        paths.sort();
        paths
    }

    /// Whether perf has moved an earlier recording out of its way.
    pub fn has_displaced_another(&self) -> bool {
        self.predecessor.is_some() && inode(&self.old) == self.predecessor
    }

    /// Gives the earlier recordings their names back. The new one is deleted, unless it
    /// `has_samples`: then its new name is returned.
    pub fn undo(&self, has_samples: bool) -> io::Result<Option<PathBuf>> {
        let kept = has_samples.then(|| with_suffix(&self.path, ".failed"));
        if inode(&self.path).is_some() {
            match &kept {
                Some(kept) => fs::rename(&self.path, kept)?,
                None => remove(&self.path)?,
            }
        }
        fs::rename(&self.old, &self.path).map(|()| kept)
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        let _ = self.aside.as_ref().map(|aside| match inode(&self.old) {
            Some(_) => remove(aside),
            None => fs::rename(aside, &self.old),
        });
    }
}

/// Gives a recording to the user who has called sudo.
pub fn give(recording: &Path, owner: Owner) -> io::Result<()> {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(recording)?;
    let meta = file.metadata()?;
    if meta.is_dir() {
        for entry in fs::read_dir(framewalk_profile::files::path_of(&file))? {
            give(&entry?.path(), owner)?;
        }
    }
    // A file with another link is not one that perf has just made.
    match meta.is_dir() || (meta.is_file() && meta.nlink() == 1) {
        true => whole_file::give(&file, owner),
        false => Ok(()),
    }
}
