// SPDX-License-Identifier: GPL-2.0

//! A FUSE file system whose reads stall until they are released. All its files are alike.

use anyhow::Result;
use fuser::{
    BackgroundSession, FileAttr, FileType, Filesystem, ReplyAttr, ReplyData, ReplyEntry, ReplyOpen,
    Request,
};
use std::{
    ffi::OsStr,
    path::PathBuf,
    process::Command,
    sync::{Arc, Condvar, Mutex},
    time::{Duration, UNIX_EPOCH},
};

#[derive(Default)]
struct Gate {
    /// The thread that has asked first.
    reader: Option<u32>,
    open: bool,
}

type Shared = Arc<(Mutex<Gate>, Condvar)>;

struct Server(Vec<u8>, Shared);

impl Server {
    fn attributes(&self, ino: u64) -> FileAttr {
        let kind = if ino == fuser::FUSE_ROOT_ID {
            FileType::Directory
        } else {
            FileType::RegularFile
        };
        let (atime, mtime, ctime, crtime) = (UNIX_EPOCH, UNIX_EPOCH, UNIX_EPOCH, UNIX_EPOCH);
        let size = self.0.len() as u64;
        FileAttr {
            ino,
            size,
            blocks: 0,
            atime,
            mtime,
            ctime,
            crtime,
            kind,
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }
}

impl Filesystem for Server {
    fn lookup(&mut self, _: &Request<'_>, _parent: u64, name: &OsStr, reply: ReplyEntry) {
        let number = name.to_string_lossy().trim_start_matches("file").parse();
        let attributes = self.attributes(2 + number.unwrap_or(0));
        reply.entry(&Duration::from_secs(3600), &attributes, 0);
    }

    fn getattr(&mut self, _: &Request<'_>, ino: u64, _handle: Option<u64>, reply: ReplyAttr) {
        reply.attr(&Duration::from_secs(3600), &self.attributes(ino));
    }

    /// Otherwise an open would wait for the pages of a stalled read, to drop them.
    fn open(&mut self, _: &Request<'_>, _ino: u64, _flags: i32, reply: ReplyOpen) {
        reply.opened(0, fuser::consts::FOPEN_KEEP_CACHE);
    }

    fn read(
        &mut self,
        request: &Request<'_>,
        _: u64,
        _: u64,
        offset: i64,
        size: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyData,
    ) {
        let bytes: Vec<u8> = self
            .0
            .iter()
            .skip(offset as usize)
            .take(size as usize)
            .copied()
            .collect();
        let (shared, pid) = (self.1.clone(), request.pid());
        std::thread::spawn(move || {
            let mut gate = shared.0.lock().unwrap();
            gate.reader.get_or_insert(pid);
            shared.1.notify_all();
            drop(shared.1.wait_while(gate, |gate| !gate.open));
            reply.data(&bytes);
        });
    }
}

pub struct Stalling {
    file: PathBuf,
    shared: Shared,
    _session: BackgroundSession,
}

impl Stalling {
    pub fn mount(directory: &str, contents: Vec<u8>) -> Result<Self> {
        std::fs::create_dir(directory)?;
        let shared = Shared::default();
        let session = fuser::spawn_mount2(
            Server(contents, shared.clone()),
            directory,
            &[fuser::MountOption::Exec, fuser::MountOption::AllowOther],
        )?;
        Ok(Self {
            file: std::path::absolute(directory)?.join("file"),
            shared,
            _session: session,
        })
    }

    /// The `loader` subject, with the file as its first library.
    pub fn loader(&self, cases: &str) -> Command {
        let mut loader = crate::subject::command(&format!("loader {cases}"));
        loader.env("FIRST", &self.file);
        loader
    }

    /// The path of another file than [`Self::loader`] maps, if `number` is not 0.
    pub fn file(&self, number: usize) -> PathBuf {
        self.file.with_file_name(format!("file{number}"))
    }

    /// Returns the thread that reads.
    pub fn wait_for_read(&self) -> u32 {
        let (gate, changed) = &*self.shared;
        let gate = changed.wait_while(gate.lock().unwrap(), |gate| gate.reader.is_none());
        gate.unwrap().reader.unwrap()
    }

    pub fn release(&self) {
        self.shared.0.lock().unwrap().open = true;
        self.shared.1.notify_all();
    }
}

impl Drop for Stalling {
    fn drop(&mut self) {
        self.release();
    }
}
