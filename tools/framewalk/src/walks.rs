// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Watching walks through the module's tracepoint, to see where they break and why.

use crate::{
    perf_event as perf, Binary, DebugFiles, End, Error, Format, Method, Result, Symbols, Text,
};
use framewalk_unwind::{hosted::Hosted, rule::Rule, table::Found, FileOffset, Table};
use serde::Serialize;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fs::{self, File, OpenOptions},
    io::{BufRead, BufReader, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
};

const TRACEFS: &str = "/sys/kernel/tracing";

/// Samples the programs that the calling thread goes on to start, so that their stacks are walked.
/// The samples themselves are thrown away.
#[derive(Debug)]
pub struct Sampler(#[expect(dead_code, reason = "it is kept open")] OwnedFd);

impl Sampler {
    /// Starts taking `rate` samples for each second of processor time.
    pub fn start(rate: u64) -> Result<Self> {
        let attr = perf::Attr {
            kind: perf::TYPE_SOFTWARE,
            config: perf::SW_CPU_CLOCK,
            sample_period: 1_000_000_000 / rate.max(1),
            sample_type: perf::SAMPLE_CALLCHAIN,
            flags: perf::DISABLED | perf::INHERIT | perf::ENABLE_ON_EXEC,
            ..Default::default()
        };
        attr.open(0, -1)
            .map(Self)
            .map_err(Error::on("perf_event_open"))
    }
}

/// A place where walks broke.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Break {
    /// How many did.
    pub walks: u64,
    /// The name of their [`End`].
    pub reason: &'static str,
    /// The file of their last frame. Empty if it has none, or the module does not know it.
    pub path: Text,
    /// The function there.
    pub function: Option<Text>,
    /// What to do about it.
    pub cure: &'static str,
}

/// Some walks.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Walks {
    /// By the name of their [`End`].
    pub walks: BTreeMap<&'static str, u64>,
    /// Their frames, by the name of the [`Method`].
    pub frames: BTreeMap<&'static str, u64>,
    /// Where they broke, the most frequent first.
    pub breaks: Vec<Break>,
}

/// Where a walk ended: why, in which file, and at what offset in it.
type Site = (&'static str, Text, u64);

/// A trace buffer of our own, with the module's tracepoint on.
pub struct WalkLog {
    /// Dropped first: an instance cannot be removed while its pipe is open.
    pipe: BufReader<File>,
    /// Closing it stops the tracing and frees its memory, should the janitor be killed with us.
    _buffer: File,
    instance: Instance,
    line: Vec<u8>,
    seen: Walks,
    sites: HashMap<Site, u64>,
}

/// Waits for its input to end, as it does when we are killed, and then removes the directory `$0`.
const JANITOR: &str = r#"trap "" HUP INT QUIT TERM; read _
for try in 1 2 3 4 5 6 7 8 9; do [ ! -d "$0" ] || rmdir "$0" || sleep 1; done"#;

/// A directory under tracefs's `instances`. No open file owns one, so a process does.
struct Instance {
    path: PathBuf,
    janitor: Child,
}

impl Instance {
    fn create(path: PathBuf) -> Result<Self> {
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", JANITOR]).arg(&path).process_group(0);
        janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let janitor = janitor.spawn().map_err(Error::on("/bin/sh"))?;
        let instance = Self { path, janitor };
        fs::create_dir(&instance.path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Refused {
                reason: "tracefs is not mounted; run `mount -t tracefs nodev /sys/kernel/tracing`",
                errno: libc::ENOENT,
            },
            _ => Error::on(TRACEFS)(error),
        })?;
        Ok(instance)
    }

    fn set(&self, file: &str, value: &str) -> Result {
        let path = self.path.join(file);
        fs::write(&path, value).map_err(Error::on(&path))
    }

    fn open(&self, file: &str, options: &mut OpenOptions) -> Result<File> {
        let path = self.path.join(file);
        options.open(&path).map_err(Error::on(&path))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

impl WalkLog {
    /// Starts to log all walks, or only those of the calling thread's future descendants.
    pub fn start(only_descendants: bool) -> Result<Self> {
        let thread = rustix::thread::gettid().as_raw_nonzero();
        let path = PathBuf::from(format!("{TRACEFS}/instances/framewalk-{thread}"));
        let instance = Instance::create(path)?;
        instance.set("options/disable_on_free", "1")?;
        let _buffer = instance.open("free_buffer", OpenOptions::new().write(true))?;
        instance.set("options/context-info", "0")?;
        if only_descendants {
            instance.set("options/event-fork", "1")?;
            instance.set("set_event_pid", &thread.to_string())?;
        }
        instance.set("events/framewalk/framewalk_walk/enable", "1")?;
        let mut reading = OpenOptions::new();
        reading.read(true).custom_flags(libc::O_NONBLOCK);
        Ok(Self {
            pipe: BufReader::new(instance.open("trace_pipe", &mut reading)?),
            _buffer,
            instance,
            line: Vec::new(),
            seen: Walks::default(),
            sites: HashMap::new(),
        })
    }

    /// Empties the buffer. Call it every so often, or older walks are lost.
    pub fn poll(&mut self) -> Result {
        // A busy machine can fill it as fast as this reads.
        for _ in 0..100_000 {
            match self.pipe.read_until(b'\n', &mut self.line) {
                Ok(0) => break,
                Ok(_) => {
                    let line = std::mem::take(&mut self.line);
                    self.count(line.strip_suffix(b"\n").unwrap_or(&line));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(Error::on(&self.instance.path)(error)),
            }
        }
        Ok(())
    }

    fn count(&mut self, line: &[u8]) -> Option<()> {
        let mut fields = line
            .strip_prefix(b"framewalk_walk: ")?
            .splitn(6, |&byte| byte == b' ');
        let mut next = || fields.next()?.splitn(2, |&byte| byte == b'=').nth(1);
        let (end, frames, methods, _ip, offset, path) =
            (next()?, next()?, next()?, next()?, next()?, next()?);
        let end = End::ALL
            .into_iter()
            .find(|known| known.name().as_bytes() == end)?;
        let offset = u64::from_str_radix(std::str::from_utf8(offset.get(2..)?).ok()?, 16).ok()?;

        *self.seen.walks.entry(end.name()).or_default() += 1;
        for letter in methods {
            let method = Method::from_letter(*letter)?;
            *self.seen.frames.entry(method.name()).or_default() += 1;
        }
        if end != End::Complete {
            // A return address can be just past the end of its function.
            let offset = offset.saturating_sub((frames != b"0" && offset > 1).into());
            *self
                .sites
                .entry((end.name(), path.into(), offset))
                .or_default() += 1;
        }
        Some(())
    }

    /// The walks since the last call.
    pub fn take(&mut self) -> Result<Walks> {
        self.poll()?;
        let mut files = HashMap::new();
        let mut counts = BTreeMap::new();
        for ((reason, path, offset), walks) in self.sites.drain() {
            let file = files
                .entry(path.clone())
                .or_insert_with(|| Examined::open(&path));
            let function = file
                .as_ref()
                .and_then(|file| file.function(FileOffset(offset)));
            let cure = cure(reason, &path, file.as_ref(), FileOffset(offset));
            *counts.entry((reason, path, function, cure)).or_default() += walks;
        }
        let to_break = |((reason, path, function, cure), walks)| Break {
            walks,
            reason,
            path,
            function,
            cure,
        };
        let mut walks = std::mem::take(&mut self.seen);
        walks.breaks = counts.into_iter().map(to_break).collect();
        walks.breaks.sort_by_key(|place| Reverse(place.walks));
        Ok(walks)
    }
}

/// A file in which walks broke, with all that can be found for it.
struct Examined {
    binary: Binary,
    symbols: Symbols,
    table: Table<Hosted>,
}

impl Examined {
    fn open(path: &Text) -> Option<Self> {
        let mut binary = Binary::open(path.as_path()).ok()?;
        DebugFiles::default()
            .supply(&mut binary, None, false)
            .ok()?;
        let (symbols, table) = (binary.symbols(), binary.table(&Format::ALL).ok()?);
        Some(Self {
            binary,
            symbols,
            table,
        })
    }

    fn function(&self, offset: FileOffset) -> Option<Text> {
        self.symbols.at(self.binary.address_of(offset)?)
    }
}

fn cure(reason: &str, path: &Text, file: Option<&Examined>, offset: FileOffset) -> &'static str {
    let found = file.map(|file| file.table.find(offset, &mut Rule::default()));
    let has_debug_file = file.is_some_and(|file| file.binary.debug_frame.is_some());
    match End::ALL.into_iter().find(|end| end.name() == reason) {
        Some(End::DepthLimit) => {
            "stop all profilers, and raise the sysctl kernel.perf_event_max_stack"
        }
        Some(End::UnreadableStack) => {
            "if the stack is paged out, record with --call-graph \
            fp,defer"
        }
        Some(End::OutOfBudget) => {
            "this CPU had used up its time for reading code without unwind tables: sample less \
            often, or give this code tables or frame pointers (on a JVM, -XX:+PreserveFramePointer)"
        }
        Some(End::KernelEntry) => {
            "the sample fell in exec or in the kernel's entry code, where there is no user stack \
            yet: to leave such samples out, sample user code alone (-e cycles:u)"
        }
        Some(End::LostRegister) => "give the functions that this one calls an .eh_frame",
        Some(End::UnsupportedRule) => "simplify this function's CFI, or give it a frame pointer",
        Some(End::Uncertain) => {
            "frames may be missing: attach the process, and give its code unwind tables or \
            frame pointers"
        }
        Some(End::NoRule) => match found {
            _ if path.as_bytes().is_empty() && offset.0 == 0 => {
                "JIT code: attach the process; else keep frame pointers (on a JVM, \
                -XX:+PreserveFramePointer), or register its rules"
            }
            _ if path.as_bytes().is_empty() => {
                "the file has no table: use `framewalk run` \
                or `framewalk attach`"
            }
            Some(Found::Rule(Format::DebugFrame)) if has_debug_file => {
                "its rules are in a debug file: use `framewalk attach PID`, which supplies them"
            }
            Some(Found::Rule(_)) => "the module lacks the file's rules: see `framewalk status`",
            _ => {
                "install the file's debug package, or build with \
                -fasynchronous-unwind-tables (in assembly, .cfi directives)"
            }
        },
        _ => "the rule here does not fit the code: compare it with `framewalk dump`",
    }
}
