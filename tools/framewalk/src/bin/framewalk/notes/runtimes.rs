// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Recognising the runtimes that processes map, and giving the module their recipes.
//!
//! Any user can have mapped a file that never answers, so files are read in threads that can be
//! left behind.

use crate::output::Output;
use framewalk::{Device, Process, Text};
use framewalk_languages::{files_near, recognise, Found, Runtime};
use framewalk_profile::{code::RunningProcess, files, profile::Map};
use linux_perf_data::linux_perf_event_reader::{EventRecord, Mmap2FileId};
use std::{
    collections::{hash_map::RandomState, HashMap, VecDeque},
    env,
    ffi::OsStr,
    fs::File,
    hash::BuildHasher,
    io::{BufRead, BufReader, Read},
    iter,
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{mpsc, Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

const THREADS: usize = 8;
/// How long the start of a recording waits for them.
const PATIENCE: Duration = Duration::from_secs(10);
const STATUS_PATIENCE: Duration = Duration::from_secs(3);
/// The kernel forgets a file that nobody maps, and with it the recipe. So a new mapping sets that
/// again, but at most this often.
const RENEWAL: Duration = Duration::from_secs(1);
/// The files that are remembered or waiting, and the different runtimes among them.
const MAX_FILES: usize = 1 << 15;
const MAX_RUNTIMES: usize = 1024;

/// A file as a mapping names it: by its path, and its inode or its build id.
type Key = (PathBuf, Vec<u8>);

struct Job {
    key: Key,
    /// The ways to open the file, of which the first may end with its process.
    paths: Vec<PathBuf>,
}

#[derive(Default)]
struct State {
    /// When each file was last looked at, or `None` if it has no runtime that is known.
    seen: HashMap<Key, Option<Instant>>,
    jobs: VecDeque<Job>,
    threads: usize,
    /// The index of each is its tag. The key is the device, inode, size and time of its file.
    known: Map<[u64; 4], Arc<Runtime>>,
    /// The names of those that have been warned of.
    unknown: Vec<String>,
}

pub struct Runtimes {
    /// The open file that has the notes.
    pub device: Device,
    seeds: RandomState,
    state: Mutex<State>,
    is_idle: Condvar,
}

/// The names of the runtimes that a process has mapped, and whether each is known.
pub fn runtimes_in(process: &Process) -> Vec<(String, bool)> {
    let mut mappings = process.mappings().unwrap_or_default();
    mappings.retain(|it| it.executable && it.inode != 0);
    let files = Map::from_iter(mappings.into_iter().map(|it| (it.path.clone(), it)));
    let (queue, pid) = (Arc::new(Mutex::new(files.into_values())), process.pid());
    let (sender, found) = mpsc::channel();
    for sender in vec![sender; THREADS] {
        let queue = queue.clone();
        let _ = thread::Builder::new().spawn(move || {
            let process = Process::open(pid).ok()?;
            let files = iter::from_fn(|| queue.lock().ok()?.next());
            let mut found = files.filter_map(|it| recognise(&process.open_mapped(&it).ok()?));
            found.try_for_each(|it| sender.send(it).ok())
        });
    }
    let end = Instant::now() + STATUS_PATIENCE;
    let next = || found.recv_timeout(end.saturating_duration_since(Instant::now()));
    let mut names = Vec::from_iter(iter::from_fn(|| next().ok()).map(|found| match found {
        Found::Known(runtime) => (runtime.name, true),
        Found::Unknown(name) => (name, false),
    }));
    names.sort();
    names
}

/// The file that a shell would run for a command.
fn in_path(command: &OsStr) -> Option<PathBuf> {
    if command.as_bytes().contains(&b'/') {
        return Some(command.into());
    }
    let list = env::var_os("PATH")?;
    env::split_paths(&list)
        .map(|it| it.join(command))
        .find(|it| it.is_file())
}

/// The words after the `#!` of a script.
fn interpreter_of(script: &Path) -> Option<Vec<PathBuf>> {
    let mut line = Vec::new();
    BufReader::new(files::open(script, 0)?.take(256))
        .read_until(b'\n', &mut line)
        .ok()?;
    let words = line.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
    Some(
        words
            .filter_map(|it| in_path(OsStr::from_bytes(it)))
            .collect(),
    )
}

impl Runtimes {
    pub fn new(device: Device) -> Arc<Self> {
        Arc::new(Self {
            device,
            seeds: RandomState::new(),
            state: Mutex::default(),
            is_idle: Condvar::new(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn by_tag(&self, tag: u32) -> Option<Arc<Runtime>> {
        Some(self.state().known.get_index(tag as usize)?.1.clone())
    }

    /// The tag of the runtime in a file, if it has one that is known.
    fn tag_of(&self, file: &File, path: &Path) -> Option<u32> {
        let meta = file.metadata().ok()?;
        let identity = [meta.dev(), meta.ino(), meta.len(), files::changed_at(&meta)];
        if let Some(tag) = self.state().known.get_index_of(&identity) {
            return Some(tag as u32);
        }
        let (found, mut state) = (recognise(file)?, self.state());
        match found {
            _ if state.known.len() + state.unknown.len() >= MAX_RUNTIMES => None,
            Found::Known(runtime) => {
                Some(state.known.insert_full(identity, runtime.into()).0 as u32)
            }
            Found::Unknown(name) if state.unknown.contains(&name) => None,
            Found::Unknown(name) => {
                let text = format!(
                    "{} is {name}, whose layout is not known; its stacks have machine frames only",
                    Text::from(path)
                );
                Output::new(false).note("warning", &text);
                state.unknown.push(name);
                None
            }
        }
    }

    fn look_at(&self, job: Job) {
        let Some(file) = job.paths.iter().find_map(|it| files::open(it, 0)) else {
            // Another process that has it may live longer.
            self.state().seen.remove(&job.key);
            return;
        };
        let tag = self.tag_of(&file, &job.key.0);
        match tag.and_then(|tag| Some((tag, self.by_tag(tag)?))) {
            None => _ = self.state().seen.insert(job.key, None),
            Some((tag, runtime)) => {
                let seed = self.seeds.hash_one(tag);
                if let Err(error) = self.device.set_recipe(&file, &runtime.recipe, tag, seed) {
                    let text = format!("no frames of {}: {error}", runtime.name);
                    Output::new(false).note("warning", &text);
                    self.state().seen.insert(job.key, None);
                }
            }
        }
    }

    fn work(&self) {
        loop {
            let mut state = self.state();
            let Some(job) = state.jobs.pop_front() else {
                state.threads -= 1;
                return self.is_idle.notify_all();
            };
            drop(state);
            self.look_at(job);
        }
    }

    fn offer(self: &Arc<Self>, key: Key, paths: impl FnOnce(&Path) -> Vec<PathBuf>) {
        let mut state = self.state();
        let is_due = |last: &Option<Instant>| last.is_some_and(|it| it.elapsed() >= RENEWAL);
        if !state.seen.get(&key).is_none_or(is_due) || state.jobs.len() >= MAX_FILES {
            return;
        }
        if state.seen.len() >= MAX_FILES {
            state.seen.clear();
        }
        state.seen.insert(key.clone(), Some(Instant::now()));
        let paths = paths(&key.0);
        state.jobs.push_back(Job { key, paths });
        let this = self.clone();
        if state.threads < THREADS && thread::Builder::new().spawn(move || this.work()).is_ok() {
            state.threads += 1;
        }
    }

    fn offer_mapping(self: &Arc<Self>, pid: i32, addresses: Range<u64>, key: Key) {
        let Ok(inside) = key.0.strip_prefix("/").map(PathBuf::from) else {
            return;
        };
        self.offer(key, |path| {
            let directory = files::proc_directory(pid);
            let mapped = format!("map_files/{:x}-{:x}", addresses.start, addresses.end);
            vec![
                directory.join(mapped),
                directory.join("root").join(inside),
                path.into(),
            ]
        });
    }

    /// Looks at the file of a record, if that is of a new mapping.
    pub fn observe(self: &Arc<Self>, record: &EventRecord<'_>) {
        let EventRecord::Mmap2(map) = record else {
            return;
        };
        let id = match &map.file_id {
            Mmap2FileId::InodeAndVersion(it) if it.inode == 0 => return,
            Mmap2FileId::InodeAndVersion(it) => it.inode.to_ne_bytes().into(),
            // Two containers can have copies of one file, and each copy needs the recipe.
            Mmap2FileId::BuildId(id) => {
                let view = std::fs::read_link(format!("/proc/{}/ns/mnt", map.pid));
                [id, view.unwrap_or_default().as_os_str().as_bytes()].concat()
            }
        };
        let key = (OsStr::from_bytes(&map.path.as_slice()).into(), id);
        self.offer_mapping(
            map.pid,
            map.address..map.address.saturating_add(map.length),
            key,
        );
    }

    pub fn observe_running(self: &Arc<Self>, process: &RunningProcess) {
        for it in process.mappings.iter().filter(|it| it.inode != 0) {
            let key = (it.path.clone(), it.inode.to_ne_bytes().into());
            self.offer_mapping(process.pid, it.addresses.clone(), key);
        }
    }

    /// Looks at the runtime that a command will start, so that its first sample has a recipe.
    pub fn expect(self: &Arc<Self>, command: &OsStr) {
        let Some(program) = in_path(command) else {
            return;
        };
        let programs = interpreter_of(&program).unwrap_or(vec![program]);
        for path in programs.iter().flat_map(|it| files_near(it)) {
            self.offer((path, Vec::new()), |path| vec![path.into()]);
        }
    }

    /// Waits until all files so far have been looked at, or some have long failed to answer.
    pub fn settle(&self) {
        drop(
            self.is_idle
                .wait_timeout_while(self.state(), PATIENCE, |it| it.threads != 0),
        );
    }
}
