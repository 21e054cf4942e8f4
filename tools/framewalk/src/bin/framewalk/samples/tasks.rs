// SPDX-License-Identifier: GPL-2.0

//! The names and mappings of processes, as perf's records tell them.

use crate::{
    files,
    profile::{name, Name},
};
use framewalk::{Process, Text};
use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, Mmap2FileId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::{BTreeMap, VecDeque},
    fs::{self, File},
    ops::Range,
    os::unix::fs::MetadataExt,
    sync::Arc,
};

/// A task is still sampled after the record of its exit. It is kept for so many nanoseconds.
const GRACE: u64 = 2_000_000_000;
/// In a fork: perf has made it up for a running process, which has mappings of its own.
const MISC_FORK_EXEC: u16 = 1 << 13;
/// How the paths of memory begin that holds no file's code.
const ANONYMOUS: [&str; 6] = [
    "//anon",
    "[",
    "/memfd:",
    "/dev/zero",
    "/anon_hugepage",
    "/SYSV",
];

/// How a mapped file is told from others of its name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// Its number and generation.
    Inode(u64, u64),
    Unknown,
}

impl Identity {
    pub fn inode(&self) -> Option<u64> {
        match self {
            Self::Inode(inode, _) => Some(*inode),
            _ => None,
        }
    }

    pub fn matches(&self, file: &File) -> bool {
        match self {
            Self::BuildId(id) => files::build_id(file).as_ref() == Some(id),
            // overlayfs can have the number of the layer in the high bits.
            Self::Inode(inode, _) => file
                .metadata()
                .is_ok_and(|it| it.ino() as u32 == *inode as u32),
            Self::Unknown => true,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Code {
    Kernel,
    Unknown,
    Vdso {
        is_32_bit: bool,
    },
    File(Text, Identity),
    /// The anonymous memory of one program. Its offsets are addresses.
    Jit {
        pid: i32,
        serial: u64,
    },
}

pub type CodeId = u64;

/// A process that has some code, through which its file may be reached.
#[derive(Clone, Default)]
pub struct Witness {
    /// The process, and then its ancestors, which tend to live longer in the same container.
    pub lineage: [i32; 4],
    pub addresses: Range<u64>,
}

#[derive(Clone, Copy)]
struct Mapping {
    end: u64,
    /// The address that offset 0 would have.
    origin: u64,
    code: CodeId,
}

#[derive(Clone, Default)]
struct Program {
    name: Option<Name>,
    lineage: [i32; 4],
    /// Their names, and when they exited.
    threads: FxHashMap<i32, (Option<Name>, Option<u64>)>,
    /// By their first addresses. A child shares them until either maps more.
    mappings: Arc<BTreeMap<u64, Mapping>>,
    jit: Option<CodeId>,
    is_missing: bool,
}

#[derive(Default)]
struct Codes {
    ids: FxHashMap<Code, CodeId>,
    codes: FxHashMap<CodeId, Code>,
    last: CodeId,
}

impl Codes {
    fn id(&mut self, code: Code) -> CodeId {
        *self.ids.entry(code).or_insert_with_key(|code| {
            self.last = self.last.max(Tasks::UNKNOWN) + 1;
            self.codes.insert(self.last, code.clone());
            self.last
        })
    }
}

#[derive(Default)]
pub struct Tasks {
    programs: FxHashMap<i32, Program>,
    codes: Codes,
    /// The time, process and thread of each recent exit.
    exits: VecDeque<(u64, i32, i32)>,
    /// The addresses of the kernel's own code, a symbol, and the address that it had.
    pub kernel: Option<(Range<u64>, Name, u64)>,
    pub kernel_build_id: Option<Vec<u8>>,
}

/// The mappings of one process.
pub struct Space<'a> {
    program: &'a mut Program,
    codes: &'a mut Codes,
    /// The mapping that was last found, or an empty one.
    last: (u64, Mapping),
}

impl Space<'_> {
    /// The code at an address, and the offset in it.
    pub fn find(&mut self, address: u64) -> (CodeId, u64) {
        if !(self.last.0..self.last.1.end).contains(&address) {
            match self.program.mappings.range(..=address).next_back() {
                Some((&start, &it)) if address < it.end => self.last = (start, it),
                _ => {
                    let (pid, serial) = (self.program.lineage[0], self.codes.last);
                    let new = || self.codes.id(Code::Jit { pid, serial });
                    return (*self.program.jit.get_or_insert_with(new), address);
                }
            }
        }
        (self.last.1.code, address.wrapping_sub(self.last.1.origin))
    }

    pub fn code(&self, id: CodeId) -> &Code {
        match id {
            Tasks::KERNEL => &Code::Kernel,
            _ => self.codes.codes.get(&id).unwrap_or(&Code::Unknown),
        }
    }

    pub fn witness(&self, address: u64) -> Witness {
        let mapping = self.program.mappings.range(..=address).next_back();
        Witness {
            lineage: self.program.lineage,
            addresses: mapping.map_or(0..0, |(&start, it)| start..it.end),
        }
    }
}

fn program(programs: &mut FxHashMap<i32, Program>, pid: i32) -> &mut Program {
    programs.entry(pid).or_insert_with(|| Program {
        lineage: [pid, 0, 0, 0],
        ..Default::default()
    })
}

impl Tasks {
    pub const KERNEL: CodeId = 0;
    pub const UNKNOWN: CodeId = 1;

    pub fn take(&mut self, record: &EventRecord<'_>, misc: u16, time: u64) {
        match record {
            EventRecord::Comm(comm) => {
                let program = program(&mut self.programs, comm.pid);
                if comm.is_execve {
                    (program.mappings, program.jit, program.threads) = Default::default();
                }
                self.rename(comm.pid, comm.tid, &comm.name.as_slice());
            }
            EventRecord::Fork(task) => {
                let parent = self.programs.get(&task.ppid);
                let inherited = parent.and_then(|it| it.threads.get(&task.ptid)?.0.clone());
                let inherited = inherited.or_else(|| parent?.name.clone());
                if task.pid != task.ppid {
                    let [first, second, third, _] =
                        parent.map_or([task.ppid, 0, 0, 0], |it| it.lineage);
                    let copied = parent.filter(|_| misc & MISC_FORK_EXEC == 0);
                    let child = Program {
                        name: inherited.clone(),
                        lineage: [task.pid, first, second, third],
                        mappings: copied.map(|it| it.mappings.clone()).unwrap_or_default(),
                        ..Default::default()
                    };
                    self.programs.insert(task.pid, child);
                }
                let threads = &mut program(&mut self.programs, task.pid).threads;
                threads.insert(task.tid, (inherited, None));
            }
            EventRecord::Exit(task) => {
                let threads = &mut program(&mut self.programs, task.pid).threads;
                threads.entry(task.tid).or_default().1 = Some(time);
                self.exits.push_back((time, task.pid, task.tid));
                self.bury(time);
            }
            EventRecord::Mmap(map) if map.is_executable => {
                let addresses = map.address..map.address.saturating_add(map.length);
                let place = (map.pid, map.cpu_mode, addresses, map.page_offset);
                self.map(place, &map.path.as_slice(), Identity::Unknown);
            }
            EventRecord::Mmap2(map)
                if map.protection & libc::PROT_EXEC as u32 != 0
                    || map.cpu_mode == CpuMode::Kernel =>
            {
                let identity = match &map.file_id {
                    Mmap2FileId::BuildId(id) if !id.is_empty() => Identity::BuildId(id.clone()),
                    Mmap2FileId::InodeAndVersion(it) if it.inode != 0 => {
                        Identity::Inode(it.inode, it.inode_generation)
                    }
                    _ => Identity::Unknown,
                };
                let addresses = map.address..map.address.saturating_add(map.length);
                let place = (map.pid, map.cpu_mode, addresses, map.page_offset);
                self.map(place, &map.path.as_slice(), identity);
            }
            _ => {}
        }
    }

    fn rename(&mut self, pid: i32, tid: i32, new: &[u8]) {
        let (program, new) = (program(&mut self.programs, pid), Some(name(new)));
        if pid == tid {
            program.name = new.clone();
        }
        program.threads.entry(tid).or_default().0 = new;
    }

    fn map(&mut self, place: (i32, CpuMode, Range<u64>, u64), path: &[u8], identity: Identity) {
        let (pid, mode, Range { start, end }, offset) = place;
        if let Some(symbol) = path.strip_prefix(b"[kernel.kallsyms]") {
            self.kernel = Some((start..end, name(symbol), offset));
            if let Identity::BuildId(id) = identity {
                self.kernel_build_id = Some(id);
            }
            return;
        }
        if mode != CpuMode::User || start >= end {
            return;
        }
        let is_anonymous = ANONYMOUS.iter().any(|it| path.starts_with(it.as_bytes()));
        let (code, offset) = match path {
            b"[vdso]" => (
                self.codes.id(Code::Vdso {
                    is_32_bit: end >> 32 == 0,
                }),
                0,
            ),
            _ if is_anonymous || path.is_empty() => (Self::UNKNOWN, 0),
            _ => (self.codes.id(Code::File(path.into(), identity)), offset),
        };

        // It takes the place of what it overlaps.
        let mappings = Arc::make_mut(&mut program(&mut self.programs, pid).mappings);
        let older = mappings
            .range(..end)
            .rev()
            .take_while(|(_, it)| it.end > start);
        for (first, old) in older.map(|(&first, &it)| (first, it)).collect::<Vec<_>>() {
            mappings.remove(&first);
            mappings.extend((first < start).then_some((first, Mapping { end: start, ..old })));
            mappings.extend((old.end > end).then_some((end, old)));
        }
        if code != Self::UNKNOWN {
            let origin = start.wrapping_sub(offset);
            mappings.insert(start, Mapping { end, origin, code });
        }
    }

    /// Forgets the threads that have long exited, and the processes that have no others.
    fn bury(&mut self, now: u64) {
        let is_old = |exit: &&(u64, i32, i32)| now.saturating_sub(exit.0) > GRACE;
        while let Some(&(time, pid, tid)) = self.exits.front().filter(is_old) {
            self.exits.pop_front();
            let threads = &mut program(&mut self.programs, pid).threads;
            if threads.get(&tid).is_some_and(|it| it.1 == Some(time)) {
                threads.remove(&tid);
            }
            if threads.is_empty() {
                self.programs.remove(&pid);
            }
        }
    }

    pub fn has_exited(&self, pid: i32, tid: i32) -> bool {
        let thread = self.programs.get(&pid).and_then(|it| it.threads.get(&tid));
        thread.is_some_and(|it| it.1.is_some())
    }

    /// The names of a process and of one of its threads.
    pub fn names(&self, pid: i32, tid: i32) -> (Name, Name) {
        let program = self.programs.get(&pid);
        let thread = program.and_then(|it| it.threads.get(&tid)?.0.clone());
        let process = program.and_then(|it| it.name.clone()).or(thread.clone());
        let process = process.unwrap_or_else(|| match pid {
            0 => "swapper".into(),
            _ => "[unknown]".into(),
        });
        (process.clone(), thread.unwrap_or(process))
    }

    pub fn space(&mut self, pid: i32) -> Space<'_> {
        let (end, origin, code) = Default::default();
        Space {
            program: program(&mut self.programs, pid),
            codes: &mut self.codes,
            last: (0, Mapping { end, origin, code }),
        }
    }

    /// Learns of a running process from /proc.
    pub fn discover(&mut self, process: &Process) {
        let pid = process.pid() as i32;
        let threads = fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let tids = threads.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let known = program(&mut self.programs, pid);
        known.threads = tids.map(|tid| (tid, Default::default())).collect();
        let name = process.name();
        if !name.as_bytes().is_empty() {
            self.rename(pid, pid, name.as_bytes());
        }
        for it in process
            .mappings()
            .iter()
            .flatten()
            .filter(|it| it.executable)
        {
            let place = (
                pid,
                CpuMode::User,
                it.addresses.start.0..it.addresses.end.0,
                it.offset,
            );
            self.map(place, it.path.as_bytes(), Identity::Inode(it.inode, 0));
        }
    }

    /// Forgets the processes that were gone at the last call too, whose exits must have been lost,
    /// and then the code that nobody has.
    pub fn sweep(&mut self, now: u64) {
        self.bury(now);
        self.programs.retain(|pid, program| {
            let is_missing = !fs::exists(format!("/proc/{pid}")).unwrap_or(true);
            !(std::mem::replace(&mut program.is_missing, is_missing) && is_missing)
        });
        let mut used = FxHashSet::default();
        for program in self.programs.values() {
            used.extend(
                program
                    .mappings
                    .values()
                    .map(|it| it.code)
                    .chain(program.jit),
            );
        }
        self.codes.ids.retain(|_, id| used.contains(id));
        self.codes.codes.retain(|id, _| used.contains(id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_replaces_what_it_overlaps() {
        let mut tasks = Tasks::default();
        for (addresses, offset, path) in [
            (100..200, 0, "/a"),
            (120..130, 7, "/b"),
            (190..300, 0, "//anon"),
        ] {
            tasks.map(
                (1, CpuMode::User, addresses, offset),
                path.as_bytes(),
                Identity::Unknown,
            );
        }
        let mut space = tasks.space(1);
        let found = [119, 120, 130, 189, 190].map(|address| {
            let (id, offset) = space.find(address);
            match space.code(id) {
                Code::File(path, _) => format!("{path}+{offset}"),
                _ => format!("jit+{offset}"),
            }
        });
        assert_eq!(found, ["/a+19", "/b+7", "/a+30", "/a+89", "jit+190"]);
    }
}
