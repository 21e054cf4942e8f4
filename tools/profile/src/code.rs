// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pieces of code that samples fall in: what gathering stacks hands to naming, and gets back.

use crate::profile::{Frame, Map, Name};
use std::{
    ffi::OsStr,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// A file as a process had it mapped, with what tells it from others of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    /// Its number and generation.
    pub inode: Option<(u64, u64)>,
    /// When it was mapped, unless the build id was read at that time. A file that has changed
    /// since then is not the one that ran.
    pub mapped_at: Option<u64>,
}

impl MappedFile {
    /// The same file, whenever it was mapped.
    pub(crate) fn at_any_time(&self) -> Self {
        Self {
            mapped_at: None,
            ..self.clone()
        }
    }
}

/// A process that generates code, and may name it in a perf map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JitProcess {
    pub pid: i32,
    /// When it was forked or last called `exec`, or 0 if that was before the first record.
    pub started_at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    Kernel,
    /// A BPF program or a trampoline, which the kernel has announced by name.
    KernelSymbol(Name),
    Unknown,
    Vdso {
        is_32_bit: bool,
    },
    File(MappedFile),
    /// The anonymous memory of the first of these processes. Each was forked from the next, whose
    /// code it has inherited. Its offsets are addresses.
    Jit(Vec<JitProcess>),
}

pub type CodeId = u64;

/// A process that has some code, through which its file may be reached.
#[derive(Clone, Default)]
pub struct MappedBy {
    /// The process, and then its ancestors, which tend to live longer in the same container.
    pub lineage: [i32; 4],
    pub addresses: Range<u64>,
    /// Where the first of those is in the file.
    pub offset: u64,
}

/// A place in some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub offset: u64,
    /// In generated code, a time at which the address had the same contents. Else 0.
    pub time: u64,
}

/// What the samples have in one piece of code.
#[derive(Clone)]
pub struct Sites {
    pub code: Code,
    pub mapped_by: MappedBy,
    /// Each site, and its index among those of all code.
    pub(crate) indices: Map<Site, u32>,
    /// A stack ends here whose verdict has to be guessed.
    pub(crate) has_ends: bool,
}

/// What is known of a site.
#[derive(Clone, Default)]
pub struct Place {
    /// Its function, and then those that are inlined there.
    pub frames: Vec<Frame>,
    /// A stack that ends here is whole.
    pub is_outermost: bool,
}

/// For the files that a later report would not find, the frames at each offset that has samples.
pub type SavedNames = Map<MappedFile, Map<u64, Vec<Frame>>>;

/// An executable mapping of a process that was running before its records began.
#[derive(Clone, Debug, PartialEq)]
pub struct RunningMapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

/// A process as /proc shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunningProcess {
    pub pid: i32,
    pub name: Vec<u8>,
    pub threads: Vec<i32>,
    pub mappings: Vec<RunningMapping>,
}

/// A mapping's path, without what the kernel adds to it once the file is deleted.
pub fn undeleted(path: &Path) -> &Path {
    let before = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    before.map_or(path, |it| OsStr::from_bytes(it).as_ref())
}

/// Whether the memory that a mapping's path names can hold generated code.
pub fn is_anonymous(path: &[u8]) -> bool {
    const STARTS: [&str; 8] = [
        "//anon",
        "[anon",
        "[heap",
        "[stack",
        "/memfd:",
        "/dev/zero",
        "/anon_hugepage",
        "/SYSV",
    ];
    path.is_empty() || STARTS.iter().any(|it| path.starts_with(it.as_bytes()))
}
