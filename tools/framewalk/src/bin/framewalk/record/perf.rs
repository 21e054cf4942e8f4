// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! perf's command line, and its stream.

use super::arguments::Arguments;
use framewalk::{Error, Result};
use framewalk_profile::{profile::OFF_CPU, Recording};
use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    process::Command,
};

/// perf refuses to change the clock for these, which trace instructions.
const OWN_CLOCK: [&str; 3] = ["intel_pt", "intel_bts", "cs_etm"];

/// Whether perf will date its samples by `CLOCK_MONOTONIC`, as the module dates its notes.
pub fn is_monotonic(arguments: &Arguments) -> bool {
    let traces = |event: &OsStr| {
        OWN_CLOCK
            .iter()
            .any(|it| event.to_string_lossy().contains(it))
    };
    let clock = arguments.value("clockid").map(OsStr::to_ascii_lowercase);
    let names = ["1", "mono", "monotonic", "clock_monotonic"];
    !arguments.values("event").any(traces)
        && clock.is_none_or(|clock| names.iter().any(|it| clock == *it))
}

pub fn command(arguments: &Arguments, off_cpu: bool) -> Command {
    let mut perf = Command::new("perf");
    // Without a name, perf writes to its standard output if that is a pipe. The user's own -o
    // comes later, and counts instead.
    perf.args(["record", "-g", "-o", "perf.data"]);
    if is_monotonic(arguments) {
        perf.args(["-k", "mono"]);
    }
    perf.args(&arguments.options);
    if off_cpu {
        let event = format!("context-switches/period=1,name={OFF_CPU}/");
        perf.args(["--switch-events", "-e", &event]);
    }
    if !arguments.command.is_empty() {
        perf.arg("--").args(&arguments.command);
    }
    framewalk::interrupt_at_exit(&mut perf);
    perf
}

/// Copies perf's stream to standard output, and reads it on the way.
pub fn pass_on(stream: impl Read) -> Result<Recording> {
    struct Tee<R>(R);
    impl<R: Read> Read for Tee<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let (length, mut copy) = (self.0.read(buffer)?, io::stdout().lock());
            copy.write_all(&buffer[..length])?;
            copy.flush().map(|()| length)
        }
    }
    let mut tee = Tee(stream);
    let recording = Recording::read_stream(&mut tee, "perf's output".as_ref(), false);
    let _ = io::copy(&mut tee, &mut io::sink());
    recording.map_err(Error::on("perf's output"))
}
