// SPDX-License-Identifier: GPL-2.0

//! Runtimes of the five languages, and how right their frames are for a generated program.

mod programs;

pub use programs::{Language, JAVA, JAVASCRIPT, PHP, PYTHON, RUBY};

use anyhow::{ensure, Context, Result};
use framewalk_profile::profile::Frame;
use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

/// One build of one runtime.
pub struct Runtime {
    pub label: String,
    pub language: &'static Language,
    program: PathBuf,
    /// The root in which Debian's packages are unpacked, if it is from there.
    root: Option<PathBuf>,
}

/// Where `tools/vm/test languages` has put the runtimes that no guest has by itself.
fn roots() -> PathBuf {
    let cache = std::env::var_os("FRAMEWALK_CACHE").map(PathBuf::from);
    cache.map_or("/share".into(), |it| it.join("roots"))
}

impl Runtime {
    /// Debian's Python or Node, which every guest has.
    pub fn installed(language: &'static Language) -> Self {
        Self {
            label: format!("Debian's {}", language.program),
            language,
            program: Path::new("/usr/bin").join(language.program),
            root: None,
        }
    }

    /// The other builds for a language that can be found: Debian's, and then conda-forge's.
    pub fn others(language: &'static Language) -> Vec<Self> {
        let arch = if cfg!(target_arch = "x86_64") {
            "amd64"
        } else {
            "arm64"
        };
        let root = roots().join(format!("languages-{arch}"));
        let program = match language.program {
            "java" => format!("usr/lib/jvm/java-21-openjdk-{arch}/bin/java"),
            "php" => "usr/bin/php8.4".into(),
            other => format!("usr/bin/{other}"),
        };
        let debians = Self {
            program: root.join(program),
            root: Some(root),
            ..Self::installed(language)
        };
        let prefixes = fs::read_dir(roots().join("conda"))
            .into_iter()
            .flatten()
            .flatten();
        let mut prefixes: Vec<_> = prefixes.filter(|_| arch == "amd64").collect();
        prefixes.sort_by_key(fs::DirEntry::path);
        let condas = prefixes.iter().map(|it| Self {
            label: format!("conda-forge's {}", it.file_name().to_string_lossy()),
            program: it.path().join("bin").join(language.program),
            ..Self::installed(language)
        });
        [debians]
            .into_iter()
            .chain(condas)
            .filter(|it| it.program.exists())
            .collect()
    }

    /// Writes the program into `directory`, and returns the command that runs it with default
    /// flags.
    pub fn command(&self, directory: &Path) -> Result<Command> {
        let (file, mut command) = (
            directory.join(self.language.file),
            Command::new(&self.program),
        );
        fs::write(&file, self.language.source())?;
        if let Some(root) = &self.root {
            let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
            command.env("LD_LIBRARY_PATH", root.join(libraries));
        }
        // Nothing that is only unpacked finds its settings.
        match self.language.program {
            "java" => command.arg("-cp").arg(roots().join("java")).arg("Tree"),
            "php" => command.arg("-n").arg(file),
            "ruby" => command.arg("--disable-gems").arg(file),
            _ => command.arg(file),
        };
        Ok(command)
    }

    /// Starts the program, and waits until it has done some rounds of work.
    pub fn start(&self, directory: &Path) -> Result<Running> {
        let mut child = self.command(directory)?.stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut running = Running { child, output };
        (0..8).try_for_each(|_| running.next_round())?;
        Ok(running)
    }
}

/// The program at work. It prints a line after each round.
pub struct Running {
    pub child: Child,
    pub output: BufReader<ChildStdout>,
}

impl Running {
    /// Empties its pipe now and then. A reader that waited there would stop it at each line.
    pub fn ignore_output(&mut self) -> Result<()> {
        let pipe = rustix::io::dup(self.output.get_mut())?;
        std::thread::spawn(move || {
            while rustix::io::read(&pipe, &mut [0; 1 << 16]).is_ok_and(|count| count != 0) {
                std::thread::sleep(std::time::Duration::from_millis(500));
            }
        });
        Ok(())
    }

    fn next_round(&mut self) -> Result<()> {
        ensure!(
            self.output.read_line(&mut String::new())? != 0,
            "the program has ended"
        );
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The name that a frame's function has in the generated source, if it is one of those.
pub fn generated_name(frame: &Frame) -> Option<&str> {
    let name = frame
        .function
        .split(" (")
        .next()?
        .trim_start_matches("Tree.");
    let path = name.strip_prefix('f').filter(|it| !it.is_empty())?;
    path.bytes().all(|it| b"01".contains(&it)).then_some(name)
}

/// Samples of the generated program, by how their frames compare with the truth.
#[derive(Default)]
pub struct Tally {
    /// All functions are there, each with its line. Nearly all time is spent in the leaves, and a
    /// sample that is not counts as short.
    pub right: u64,
    /// Some or all are missing.
    pub short: u64,
    /// How many of those have each number of the functions.
    pub short_by_length: BTreeMap<usize, u64>,
    pub wrong: u64,
    pub first_wrong: Option<String>,
}

impl Tally {
    /// Counts samples with these frames, outermost first.
    pub fn add(&mut self, language: &Language, source: &[&str], frames: &[&Frame], samples: u64) {
        let own: Vec<_> = frames
            .iter()
            .filter_map(|it| Some((generated_name(it)?, *it)))
            .collect();
        let is_true = |(index, &(name, frame)): (usize, &(&str, &Frame))| {
            let callee = own.get(index + 1).map(|it| it.0);
            let before = source.get(..frame.line as usize).unwrap_or_default();
            let defined = before.iter().rev().find_map(|it| language.defined_in(it));
            let call = callee
                .and_then(|it| it.get(..name.len() + 1))
                .filter(|_| language.has_lines);
            // Of a compiled method that is running, the JVM does not know the line.
            let has_line = match before.last() {
                Some(line) => defined == Some(name) && call.is_none_or(|it| line.contains(it)),
                None => callee.is_none(),
            };
            let is_caller = callee.is_none_or(|it| it.len() > name.len() && it.starts_with(name));
            has_line && is_caller && frame.source.ends_with(language.file)
        };
        if !own.iter().enumerate().all(is_true) {
            self.wrong += samples;
            let shown = frames
                .iter()
                .map(|it| format!("{}:{} ", it.function, it.line));
            self.first_wrong.get_or_insert(shown.collect());
        } else if own.len() == programs::DEPTH {
            self.right += samples;
        } else {
            self.short += samples;
            *self.short_by_length.entry(own.len()).or_default() += samples;
        }
    }

    pub fn all(&self) -> u64 {
        self.right + self.short + self.wrong
    }

    /// Fails unless enough are right, and under one in a thousand wrong.
    pub fn check(&self, language: &Language) -> Result<()> {
        let is_right = self.right * 100 >= self.all() * language.goal;
        ensure!(
            self.all() >= 100 && is_right && self.wrong * 1000 < self.all(),
            "{self}"
        );
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = 100.0 * self.right as f64 / self.all() as f64;
        write!(
            f,
            "{share:.1}% of {} right, {} short {:?}, {} wrong",
            self.all(),
            self.short,
            self.short_by_length,
            self.wrong
        )?;
        self.first_wrong
            .iter()
            .try_for_each(|it| write!(f, ", such as {it}"))
    }
}
