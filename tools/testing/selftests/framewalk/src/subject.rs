// SPDX-License-Identifier: GPL-2.0

//! Running a test subject from one `PROBE()` to the next.

use crate::{
    chain::{assert_chain, words},
    user::NOBODY,
};
use anyhow::{bail, ensure, Context, Result};
use framewalk::{Device, Process};
use framewalk_testing::{
    code::Codes,
    perf::{Event, Mode, Sample, Scope, Trigger},
    pin,
};
use std::{
    collections::VecDeque,
    fs,
    io::Write,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

/// The system call of `PROBE()`.
pub const PROBE: Trigger<'_> = Trigger::Tracepoint("raw_syscalls/sys_enter", Some("id == 4000"));

/// A file in the directory of the subjects.
pub fn path(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .with_file_name("subjects")
        .join(name)
}

/// The module as it is with other answers to Kconfig. A kernel's own tree builds only one.
pub fn variant() -> Result<String> {
    let path = path("../framewalk-variant.ko");
    ensure!(path.exists(), crate::Skip("a second build of the module"));
    Ok(path.display().to_string())
}

/// A subject with its arguments, separated by spaces.
pub fn command(line: &str) -> Command {
    let mut parts = line.split(' ');
    let mut command = Command::new(path(parts.next().unwrap()));
    command
        .args(parts)
        .env("FIRST", path("first.so"))
        .env("SECOND", path("second.so"));
    command
}

/// A copy of the `chain` subject, of which there is no table yet.
pub fn fresh_chain(name: &str) -> Result<Command> {
    fs::copy(path("chain"), name)?;
    Ok(Command::new(format!("./{name}")))
}

/// The `loader` subject with a copy of the first library, which it may change.
pub fn loader_with_copy(cases: &str) -> Result<Command> {
    fs::copy(path("first.so"), "first.so")?;
    let mut command = command(&format!("loader {cases}"));
    command.env("FIRST", fs::canonicalize("first.so")?);
    Ok(command)
}

/// Makes `command` attach itself before it executes.
pub fn attached(mut command: Command) -> Result<Command> {
    let device = Device::open()?;
    let attach = move || {
        device
            .attach(&Process::current())
            .map_err(|_| std::io::ErrorKind::Other.into())
    };
    // SAFETY: Unless it fails, the closure only makes system calls.
    unsafe { command.pre_exec(attach) };
    Ok(command)
}

/// A subject of the user nobody, in its first probe. After one more, it executes `program`.
pub fn nobody_before_exec(program: &str) -> Result<Subject> {
    let mut command = command("loader leaf");
    command.args(["leaf", "executes"]).env("PROGRAM", program);
    command.uid(NOBODY).gid(NOBODY);
    let mut subject = Subject::watched_by_cpu(command)?;
    subject.sample()?;
    Ok(subject)
}

/// A running subject.
pub struct Subject {
    pub child: Child,
    pub event: Event,
    samples: VecDeque<Sample>,
    /// Its event sees other subjects too.
    by_cpu: bool,
    /// It waits in a `PROBE()`.
    waiting: bool,
}

impl Subject {
    /// Starts an attached subject.
    pub fn start(line: &str) -> Result<Self> {
        Self::sampled(attached(command(line))?, PROBE, Mode::Immediate)
    }

    /// Starts a command as it is.
    pub fn spawn(command: Command) -> Result<Self> {
        Self::sampled(command, PROBE, Mode::Immediate)
    }

    /// Starts a command whose events would end at exec, because it is not dumpable.
    pub fn watched_by_cpu(command: Command) -> Result<Self> {
        Self::new(command, PROBE, Scope::Cpu(0), Mode::Immediate)
    }

    pub fn sampled(command: Command, trigger: Trigger<'_>, mode: Mode) -> Result<Self> {
        Self::new(command, trigger, Scope::Children { cpu: 0 }, mode)
    }

    fn new(mut command: Command, trigger: Trigger<'_>, scope: Scope, mode: Mode) -> Result<Self> {
        // An event is inherited from the thread that opens it, so each subject has its own.
        let start = || {
            pin(0)?;
            let event = Event::open(trigger, scope, mode)?;
            let child = command
                .stdin(Stdio::piped())
                .spawn()
                .with_context(|| format!("{command:?}"))?;
            Ok(Self {
                child,
                event,
                samples: VecDeque::new(),
                by_cpu: matches!(scope, Scope::Cpu(_)),
                waiting: false,
            })
        };
        std::thread::scope(|scope| scope.spawn(start).join().unwrap())
    }

    pub fn process(&self) -> Result<Process> {
        Ok(Process::open(self.child.id())?)
    }

    /// Lets it go on from the `PROBE()` in which it waits.
    pub fn resume(&mut self) -> Result<()> {
        if let (true, Some(input)) = (std::mem::take(&mut self.waiting), &mut self.child.stdin) {
            input.write_all(b"\n")?;
        }
        Ok(())
    }

    /// Runs it to its next sample.
    pub fn sample(&mut self) -> Result<Sample> {
        self.resume()?;
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let ended = self.child.try_wait()?;
            let is_ours = |sample: &Sample| !self.by_cpu || sample.pid == self.child.id();
            self.samples
                .extend(self.event.take().into_iter().filter(is_ours));
            if let Some(sample) = self.samples.pop_front() {
                self.waiting = true;
                return Ok(sample);
            }
            if let Some(status) = ended {
                bail!("the subject ended before its sample: {status}");
            }
            ensure!(Instant::now() < deadline, "no sample came");
            self.event.wait(20);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Runs it to its next sample, and returns the words of the stack.
    pub fn next(&mut self) -> Result<String> {
        let sample = self.sample()?;
        name(&sample)
    }

    /// Runs it to its next sample, which must have this stack.
    pub fn expect(&mut self, expected: &str) -> Result<()> {
        assert_chain(&self.next()?, expected)
    }

    /// Checks the remaining samples, and that it then succeeds.
    pub fn expect_all(mut self, expected: &[&str]) -> Result<()> {
        expected.iter().try_for_each(|chain| self.expect(chain))?;
        self.finish()
    }

    /// Lets it run to its end, which must be a success.
    pub fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "the subject failed: {status}");
        Ok(())
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The words of a sample's stack. Its process must still be there.
pub fn name(sample: &Sample) -> Result<String> {
    let mut codes = Codes::default();
    codes.refresh(&Process::open(sample.pid)?)?;
    Ok(words(&codes, &sample.user))
}

/// Checks all the stacks of an attached subject, in both of perf's modes.
pub fn check(line: &str, expected: &[&str]) -> Result<()> {
    check_with(|| attached(command(line)), expected).with_context(|| line.to_owned())
}

pub fn check_with(command: impl Fn() -> Result<Command>, expected: &[&str]) -> Result<()> {
    crate::kernel::modes().try_for_each(|mode| {
        Subject::sampled(command()?, PROBE, mode)?
            .expect_all(expected)
            .with_context(|| format!("{mode:?}"))
    })
}

/// The `chain` subject whose rules hold at every instruction, as those of EHABI do not.
pub const EXACT_CHAIN: &str = if crate::ARM { "chain-debug" } else { "chain" };

/// The stack of each probe of the `chain` subjects.
pub const CHAIN: &str = "inner middle outer …";
/// The stack of the `loader` subject's case `call`.
pub const PLUGIN: &str = "leaf plugin call …";

/// The stack of the `frames` subject's case `nested_signals`, given the words for its trampolines.
pub fn nested(first: &str, second: &str) -> String {
    format!(
        "leaf handler {second} interrupted first_handler {first} interrupted \
        nested_signals …"
    )
}
