// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names that a JIT has written to `/tmp/perf-PID.map`.

use crate::{
    code::{JitProcess, Site},
    files,
    origin::Origin,
    perf_maps::{PerfMap, Running},
    profile::{name, since_epoch, Name},
    whole_file::sudo_caller,
};
use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

/// No more of a map is read, and no more of one of its lines.
const MAX_SIZE: u64 = 1 << 30;
const MAX_LINE: u64 = 64 << 10;

/// The maps of a process, and of those that it was forked from.
pub struct Jit {
    /// Each process, and its map if that has not been watched.
    lineage: Vec<(JitProcess, Option<File>)>,
    origin: Origin,
    /// Why a map that is there is not used.
    pub(super) refusal: Option<String>,
}

/// The map of a process that nobody has watched.
fn find(process: JitProcess, origin: &Origin, roots: &[PathBuf]) -> Result<Option<File>, String> {
    let JitProcess { pid, started_at } = process;
    let relative = format!("tmp/perf-{pid}.map");
    let open_in = |root: &PathBuf| files::open(&root.join(&relative), libc::O_NOFOLLOW);
    let running = Running::of(pid).filter(|it| since_epoch(it.started) <= origin.end());
    if let Some(file) = running
        .as_ref()
        .and_then(|it| it.open_map(pid))
        .or_else(|| roots.iter().find_map(open_in))
    {
        return Ok(Some(file));
    }
    let Some((meta, file)) = open_in(&"/".into()).and_then(|it| Some((it.metadata().ok()?, it)))
    else {
        return Ok(None);
    };
    let (written, slack) = (meta.modified().map_or(0, since_epoch), origin.slack());
    let trusted = [
        0,
        rustix::process::geteuid().as_raw(),
        sudo_caller().map_or(0, |it| it.0),
    ];
    let why = if !trusted.contains(&meta.uid()) {
        "it is another user's"
    } else if running.is_some()
        || (started_at != 0 && written.saturating_add(slack) < origin.wall_time(started_at))
    {
        "it is from an earlier process with that id"
    } else if started_at != 0 && written > origin.end().saturating_add(slack) {
        "it was written after the recording"
    } else {
        return Ok(Some(file));
    };
    Err(format!(
        "/{relative} is not used: {why}; if it is the right one, give --root /"
    ))
}

impl Jit {
    pub(super) fn open(lineage: &[JitProcess], origin: &Origin, roots: &[PathBuf]) -> Self {
        let mut refusal = None;
        let open = |&process: &JitProcess| {
            let watched = origin
                .perf_maps
                .with_map(process.pid, process.started_at, |_| Ok(None));
            let found = watched.unwrap_or_else(|| find(process, origin, roots));
            (
                process,
                found.unwrap_or_else(|why| refusal.replace(why).and(None)),
            )
        };
        Self {
            lineage: lineage.iter().map(open).collect(),
            origin: origin.clone(),
            refusal,
        }
    }

    /// The function at each site, unless there is no map at all.
    pub(super) fn functions(&self, sites: &[Site]) -> Option<Vec<Option<Name>>> {
        let (mut found, mut forked_at) = (None, None);
        for (process, unwatched) in &self.lineage {
            let watched = self.origin.perf_maps.names(process.pid, process.started_at);
            let map = watched.or_else(|| {
                let file = unwatched.as_ref()?.try_clone().ok()?.into();
                Some(PerfMap {
                    file,
                    lengths: Vec::new(),
                })
            });
            if let Some(map) = map {
                // A child has the code that its parent had at the fork.
                let then = |&site: &Site| Site {
                    time: forked_at.unwrap_or(site.time),
                    ..site
                };
                let more = candidates(&map, &sites.iter().map(then).collect::<Vec<_>>());
                let found = found.get_or_insert_with(|| vec![Candidates::None; sites.len()]);
                for (known, more) in found.iter_mut().zip(more) {
                    *known = std::mem::take(known).or(more);
                }
            }
            forked_at = Some(process.started_at);
        }
        Some(found?.into_iter().map(Candidates::only).collect())
    }
}

/// The names that an address may have had.
#[derive(Clone, Default)]
enum Candidates {
    #[default]
    None,
    One(Name),
    Several,
}

impl Candidates {
    fn add(&mut self, function: &Name) {
        match self {
            Self::None => *self = Self::One(function.clone()),
            Self::One(known) if known == function => {}
            _ => *self = Self::Several,
        }
    }

    fn or(self, other: Self) -> Self {
        match self {
            Self::None => other,
            _ => self,
        }
    }

    fn only(self) -> Option<Name> {
        match self {
            Self::One(function) => Some(function),
            _ => None,
        }
    }
}

/// The start, size and name in a line.
fn entry(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii();
    let mut number = || {
        let digits;
        (digits, rest) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = rest.trim_ascii_start();
        u64::from_str_radix(
            std::str::from_utf8(digits).ok()?.trim_start_matches("0x"),
            16,
        )
        .ok()
    };
    Some((number()?, number()?, rest))
}

/// For each site: the last line that was surely written by its time, and those that may have been.
/// If there are none, the later lines count, since a JIT may write its map late.
fn candidates(map: &PerfMap, sites: &[Site]) -> Vec<Candidates> {
    let indexed = sites.iter().zip(0..);
    let mut sorted: Vec<_> = indexed
        .map(|(it, index)| (it.offset, map.written_by(it.time), index))
        .collect();
    sorted.sort_unstable();
    let mut found = vec![(Candidates::None, Candidates::None); sites.len()];
    // Another thread may be reading the same open file.
    if let Ok(file) = File::open(files::path_of(&map.file)) {
        let (mut lines, mut line, mut end) = (BufReader::new(file.take(MAX_SIZE)), Vec::new(), 0);
        while let Ok(length @ 1..) = (&mut lines).take(MAX_LINE).read_until(b'\n', &mut line) {
            end += length as u64;
            if let Some((start, size, symbol)) = entry(&line) {
                let (after, mut function) =
                    (&sorted[sorted.partition_point(|it| it.0 < start)..], None);
                for &(_, (surely, maybe), index) in
                    after.iter().take_while(|it| it.0 - start < size)
                {
                    let function = function.get_or_insert_with(|| name(symbol));
                    let (in_time, later) = &mut found[index];
                    if end <= surely {
                        *in_time = Candidates::None;
                    }
                    if end <= maybe { in_time } else { later }.add(function);
                }
            }
            line.clear();
        }
    }
    found
        .into_iter()
        .map(|(in_time, later)| in_time.or(later))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn functions(text: &str, lengths: &[(u64, u64)], sites: &[(u64, u64)]) -> Vec<String> {
        let map = PerfMap {
            file: files::in_memory(text.as_bytes()).unwrap().into(),
            lengths: lengths.into(),
        };
        let sites: Vec<_> = sites
            .iter()
            .map(|&(offset, time)| Site { offset, time })
            .collect();
        let found = candidates(&map, &sites).into_iter();
        found
            .map(|it| it.only().as_deref().unwrap_or("?").into())
            .collect()
    }

    #[test]
    fn maps_as_runtimes_write_them() {
        let text = "10 8 f\n0x0000000000000018 0x8 void a.B::c(int, int)\r\n\
            nonsense\n\n30\t1  JS:*f x.js:1";
        let found = functions(text, &[], &[(0x30, 0), (0x17, 0), (0x18, 0), (0x20, 0)]);
        assert_eq!(found, ["JS:*f x.js:1", "f", "void a.B::c(int, int)", "?"]);
    }

    #[test]
    fn a_reused_address_has_the_name_of_its_time() {
        let text = "10 8 old\n10 8 new\n20 8 late\n";
        let lengths = [(100, 9), (200, 9), (300, 18), (400, 18), (500, 28)];
        let sites = [
            (0x10, 50),
            (0x10, 150),
            (0x10, 250),
            (0x10, 350),
            (0x20, 150),
        ];
        assert_eq!(
            functions(text, &lengths, &sites),
            ["old", "old", "?", "new", "late"]
        );
        assert_eq!(functions(text, &[], &sites), ["?", "?", "?", "?", "late"]);
    }
}
