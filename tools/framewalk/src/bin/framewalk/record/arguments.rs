// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Telling perf's options from ours, and from the command, as perf's own parser would.

use crate::cli;
use framewalk::Text;
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

/// The options of `perf record` whose value can be the next word, after their letters.
const VALUED: &str = "c:count C:cpu D:delay e:event F:freq G:cgroup j:branch-filter k:clockid \
    m:mmap-pages o:output p:pid r:realtime t:tid u:uid affinity call-graph clang-opt clang-path \
    control filter max-size mmap-flush num-thread-synthesize off-cpu-thresh proc-map-timeout \
    setup-filter switch-max-files switch-output-event synth vmlinux";
/// Those whose value, if they have one, is in the same word.
const OPTIONAL: &str = "I:intr-regs S:snapshot z:compression-level aio aux-sample debuginfod \
    switch-output threads user-regs";
const FLAGS: &str = "a:all-cpus b:branch-any B:no-buildid d:data g: h:help i:no-inherit \
    N:no-buildid-cache n:no-samples P:period q:quiet R:raw-samples s:stat T:timestamp v:verbose \
    W:weight all-cgroups all-kernel all-user buildid-all buildid-mmap code-page-size data-mmap \
    data-page-size dry-run exclude-perf group kcore kernel-callchains latency namespaces \
    no-bpf-event no-buffering off-cpu overwrite per-thread phys-data running-time sample-cpu \
    sample-identifier sample-mem-info strict-freq switch-events tail-synthesize \
    timestamp-boundary timestamp-filename transaction user-callchains";

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Value,
    JoinedValue,
    Nothing,
    /// This option is newer than the lists.
    Unknown,
}

/// Each option's letter, long name and kind.
fn known() -> impl Iterator<Item = (&'static str, &'static str, Takes)> + Clone {
    let lists = [
        (VALUED, Takes::Value),
        (OPTIONAL, Takes::JoinedValue),
        (FLAGS, Takes::Nothing),
    ];
    lists.into_iter().flat_map(|(list, takes)| {
        list.split(' ').map(move |option| {
            let (letter, long) = option.split_once(':').unwrap_or(("", option));
            (letter, long, takes)
        })
    })
}

/// perf takes any beginning of a name that only one has, and `no-` before a name or left off.
fn long_option(name: &[u8]) -> (&'static str, Takes) {
    let negates = |long: &str| {
        let long = long.as_bytes();
        name.strip_prefix(b"no-") == Some(long) || long.strip_prefix(b"no-") == Some(name)
    };
    let mut begun = known().filter(|it| it.1.as_bytes().starts_with(name));
    let exact = begun.clone().find(|it| it.1.as_bytes() == name);
    match (exact, begun.next(), begun.next()) {
        (None, ..) if known().any(|it| negates(it.1)) => ("", Takes::Nothing),
        (Some(it), ..) | (_, Some(it), None) => (it.1, it.2),
        _ => ("", Takes::Unknown),
    }
}

/// perf's options, and the command after them.
#[derive(Default)]
pub struct Arguments {
    pub options: Vec<OsString>,
    pub command: Vec<OsString>,
    pub json: bool,
    /// The long name of each of perf's options, and its value.
    parsed: Vec<(&'static str, Option<OsString>)>,
}

impl Arguments {
    /// Splits `record.arguments`, and moves the options that are ours into `record`.
    pub fn take(record: &mut cli::Record) -> Result<Self, String> {
        let (mut this, all) = (Self::default(), std::mem::take(&mut record.arguments));
        let is_option = |word: &OsString| word.len() > 1 && word.as_bytes().starts_with(b"-");
        let mut words = all.iter();
        while let Some(word) = words.as_slice().first().filter(|word| is_option(word)) {
            words.next();
            if word == "--" {
                break;
            }
            let shown = Text::from(word.as_bytes());
            let missing = || format!("{shown} needs a value");
            let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=');
            let (name, joined) = (halves.next().unwrap_or_default(), halves.next());
            if let Some(file) = record.formats.named(name) {
                let value = joined.map(OsStr::from_bytes);
                let value = value.or_else(|| words.next().filter(|it| *it != "--").map(|it| &**it));
                *file = Some(value.ok_or_else(missing)?.into());
                continue;
            }
            let flag = match word.as_bytes() {
                b"--json" => Some(&mut this.json),
                b"--off-cpu" => Some(&mut record.off_cpu),
                b"--interpreter-frames" => Some(&mut record.formats.interpreter_frames),
                _ => None,
            };
            if let Some(flag) = flag {
                *flag = true;
                continue;
            }

            this.options.push(word.clone());
            let (long, takes, joined) = match name.strip_prefix(b"--").map(long_option) {
                Some((long, takes)) => (long, takes, joined),
                None => this.letters(&word.as_bytes()[1..]),
            };
            let rest = words.as_slice();
            let is_doubtful =
                takes == Takes::Unknown && rest.first().is_some_and(|it| !is_option(it));
            let mut value = joined.map(|bytes| OsStr::from_bytes(bytes).to_owned());
            if value.is_none() && (takes == Takes::Value || is_doubtful) {
                if is_doubtful && !rest.iter().any(|word| word == "--") {
                    return Err(format!(
                        "cannot tell whether {shown} takes a value; put -- before the command"
                    ));
                }
                value = Some(words.next().ok_or_else(missing)?.clone());
                this.options.extend(value.clone());
            }
            this.parsed.push((long, value));
        }
        this.command = words.cloned().collect();
        Ok(this)
    }

    /// Notes the flags in a word such as `-agF99`. Returns its last option, and what follows that.
    fn letters<'a>(&mut self, mut word: &'a [u8]) -> (&'static str, Takes, Option<&'a [u8]>) {
        loop {
            let (letter, rest) = word.split_at(1);
            match known().find(|it| it.0.as_bytes() == letter) {
                None => return ("", Takes::Unknown, None),
                Some((_, long, takes)) if rest.is_empty() => return (long, takes, None),
                Some((_, long, Takes::Nothing)) => self.parsed.push((long, None)),
                Some((_, long, takes)) => return (long, takes, Some(rest)),
            }
            word = rest;
        }
    }

    pub fn has(&self, long: &str) -> bool {
        self.parsed.iter().any(|(name, _)| *name == long)
    }

    /// The value of each use of one of perf's options.
    pub fn values(&self, long: &'static str) -> impl DoubleEndedIterator<Item = &OsStr> {
        let uses = self.parsed.iter().filter(move |(name, _)| *name == long);
        uses.filter_map(|(_, value)| value.as_deref())
    }

    /// The value of its last use.
    pub fn value(&self, long: &'static str) -> Option<&OsStr> {
        self.values(long).next_back()
    }

    /// Whether perf samples more than the command and the processes that are named.
    pub fn is_system_wide(&self) -> bool {
        let has_target = !self.command.is_empty() || self.has("pid") || self.has("tid");
        !has_target || ["all-cpus", "cpu", "uid"].iter().any(|long| self.has(long))
    }

    /// The running processes and threads that perf is told to sample.
    pub fn threads(&self) -> Vec<u32> {
        let lists = [self.value("pid"), self.value("tid")];
        let lists = lists.into_iter().flatten().filter_map(OsStr::to_str);
        let ids = lists.flat_map(|list| list.split(','));
        ids.flat_map(str::parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> Result<(Arguments, cli::Record), String> {
        let mut record = cli::Record {
            arguments: line.split(' ').map(Into::into).collect(),
            ..Default::default()
        };
        Ok((Arguments::take(&mut record)?, record))
    }

    #[test]
    fn the_command_starts_where_perf_starts_it() {
        for (line, command, output) in [
            ("-F 99 sort -o list list", "sort -o list list", None),
            ("-F99 sort -o list -- list", "sort -o list -- list", None),
            ("sort -o list", "sort -o list", None),
            ("-agF 99 -o out sort -o x", "sort -o x", Some("out")),
            ("-qoout -z ls", "ls", Some("out")),
            ("--out a --output=b --user-regs ls", "ls", Some("b")),
            ("--no-inherit --no-period --inherit ls", "ls", None),
            ("-e -o --filter -o ls", "ls", None),
            ("-o - -- -x", "-x", Some("-")),
            ("--new=1 ls", "ls", None),
            ("--new 1 -o out -- ls", "ls", Some("out")),
            ("-p 1", "", None),
        ] {
            let (found, _) = split(line).unwrap();
            assert_eq!(found.command.join(OsStr::new(" ")), command, "{line}");
            assert_eq!(found.value("output"), output.map(OsStr::new), "{line}");
        }
    }

    #[test]
    fn what_is_in_doubt_is_refused() {
        for line in [
            "--new sort -o list",
            "-aY sort",
            "--s sort",
            "-q -o",
            "-q --pprof -- ls",
        ] {
            assert!(split(line).is_err(), "{line}");
        }
    }

    #[test]
    fn our_options_stand_among_those_of_perf_only() {
        let (found, ours) =
            split("-q --folded a --pprof=b --off-cpu ls --firefox c --json -a").unwrap();
        assert_eq!(found.options, ["-q"]);
        assert_eq!(ours.formats.folded, Some("a".into()));
        assert_eq!(ours.formats.pprof, Some("b".into()));
        assert!(ours.off_cpu && ours.formats.firefox.is_none());
        assert!(!found.json && !found.is_system_wide());
        assert!(split("-qa ls").unwrap().0.is_system_wide());
    }
}
