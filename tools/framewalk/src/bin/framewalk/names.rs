// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What naming needs of this machine: debug files, the vDSO, and running processes.

use crate::debuginfod;
use framewalk::{Binary, DebugFiles, Mapping, Process};
use framewalk_profile::{
    code::{is_anonymous, undeleted, RunningMapping, RunningProcess},
    files,
    names::{Finder, Kept, Supplier},
};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

struct ThisMachine(DebugFiles);

impl Supplier for ThisMachine {
    fn debug_file(&self, file: &File, path: &Path, roots: &[PathBuf]) -> Option<PathBuf> {
        self.0.find(
            &Binary::new(file.try_clone().ok()?, path.into(), None).ok()?,
            roots,
        )
    }

    fn fetch(&self, build_id: &[u8], kind: &str) -> Option<PathBuf> {
        debuginfod::fetch(build_id, kind)
    }

    fn vdso(&self) -> Option<Vec<u8>> {
        let process = Process::current();
        let mappings = process.mappings().ok()?;
        let mapping = mappings.iter().find(|it| it.path.as_bytes() == b"[vdso]")?;
        process
            .read(mapping.addresses.start, mapping.size() as usize)
            .ok()
    }
}

pub fn finder(debug: DebugFiles) -> Finder {
    Finder::new(ThisMachine(debug))
}

/// The executable mappings of a process, each with its path as perf's records have it: as the
/// process sees it, where /proc has it as we do.
fn code_of(process: &Process) -> impl Iterator<Item = (Mapping, PathBuf)> {
    let root = fs::read_link(process.proc("root")).unwrap_or_default();
    let mappings = process.mappings().into_iter().flatten();
    mappings.filter(|it| it.executable).map(move |mapping| {
        let path = mapping.path.as_path();
        let inside = path.strip_prefix(&root).ok().filter(|_| path.is_absolute());
        let path = inside.map_or(path.into(), |it| Path::new("/").join(it));
        (mapping, path)
    })
}

/// What /proc says of a process.
pub fn running(process: &Process) -> RunningProcess {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid()));
    let threads = threads.into_iter().flatten().flatten();
    let mapping = |(mapping, path): (Mapping, _)| RunningMapping {
        addresses: mapping.addresses.start.0..mapping.addresses.end.0,
        offset: mapping.offset,
        inode: mapping.inode,
        path,
    };
    RunningProcess {
        pid: process.pid() as i32,
        name: process.name().as_bytes().into(),
        threads: threads
            .filter_map(|it| it.file_name().to_str()?.parse().ok())
            .collect(),
        mappings: code_of(process).map(mapping).collect(),
    }
}

/// Holds the files of a process open that may be gone when the recording ends: those of a
/// container, those that are deleted or in a memfd, and those that are not the system's.
pub fn keep_files(kept: &Kept, process: &Process) {
    let is_contained = process.view_of_files().ok() != Process::current().view_of_files().ok();
    for (mapping, path) in code_of(process).filter(|it| it.0.inode != 0) {
        let is_out_of_reach = is_contained || undeleted(&path) != path;
        let is_systems = ["/usr", "/lib", "/lib64", "/bin", "/sbin"]
            .iter()
            .any(|it| path.starts_with(it));
        // A JIT's memory can be a file too.
        let is_program =
            |file: &File| !is_anonymous(mapping.path.as_bytes()) || files::build_id(file).is_some();
        if is_out_of_reach || !is_systems {
            kept.add(&path, mapping.inode, is_out_of_reach, || {
                process.open_mapped(&mapping).ok().filter(is_program)
            });
        }
    }
}
