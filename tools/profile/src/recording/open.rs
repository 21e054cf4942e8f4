// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The forms in which perf writes a recording: a file, a directory or a stream, whole or cut short.

use super::{
    framing::{Layout, WholeRecords, PIPE_HEADER},
    parse::{parse, Input, Parsed},
};
use crate::{annex::Annex, profile::since_epoch};
use linux_perf_data::PerfFileReader;
use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::Path,
};

const BUFFER: usize = 256 << 10;
const CUT: &str = "it is truncated, or perf was killed; these are the samples that it holds";

/// Whether a file that starts so is perf's.
pub fn is_perf(start: &[u8]) -> bool {
    start.starts_with(&PIPE_HEADER[..8])
}

fn damaged(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("its header is damaged or cut short ({error})"))
}

/// Without an `annex`, that of the file is read.
pub fn file(path: &Path, annex: Option<Annex>, wants_timeline: bool) -> io::Result<Parsed> {
    let file = File::open(if path.is_dir() {
        path.join("data")
    } else {
        path.into()
    })?;
    let (meta, mut header) = (file.metadata()?, [0; 16]);
    let mut input = Input {
        annex: Annex::default(),
        modified: meta
            .modified()
            .ok()
            .filter(|_| meta.is_file())
            .map(since_epoch),
        wants_timeline,
    };
    let mut file = BufReader::with_capacity(BUFFER, file);
    let is_file = meta.is_file() && file.read_exact(&mut header).is_ok() && is_perf(&header);
    if !is_file || header == *PIPE_HEADER {
        let _ = file.rewind();
        return stream(file, input);
    }
    let mut annex_error = None;
    match annex.map_or_else(|| Annex::read(file.get_ref()), |it| Ok(Some(it))) {
        Ok(annex) => input.annex = annex.unwrap_or_default(),
        Err(error) => annex_error = Some(error),
    }
    let layout = Layout::read(&mut file).map_err(damaged)?;
    let mut parsed = if layout.is_complete(&mut file)? {
        file.rewind()?;
        parse(PerfFileReader::parse_file(file).map_err(damaged)?, input)
    } else {
        records(layout.records(file).map_err(damaged)?, input, true)?
    };
    parsed.needs_perf |= path.join("data.0").exists();
    parsed.warnings.extend(
        annex_error.map(|it| format!("what `framewalk record` has added to it is damaged ({it})")),
    );
    Ok(parsed)
}

pub fn stream(stream: impl Read, input: Input) -> io::Result<Parsed> {
    let (mut stream, mut header) = (BufReader::with_capacity(BUFFER, stream), Vec::new());
    (&mut stream).take(16).read_to_end(&mut header)?;
    let why = match &header[..] {
        header if header == PIPE_HEADER => return records(stream, input, false),
        [] => "it is empty",
        header if header.starts_with(b"2ELIFREP") => "it is from a big-endian machine",
        header if is_perf(header) && header.len() < 16 => "its header is cut short",
        header if is_perf(header) => {
            "give this recording as a file; only `perf record -o -` streams"
        }
        _ => "it is neither a recording by `perf record` nor a pprof profile",
    };
    Err(io::Error::other(why))
}

fn records(mut records: impl Read, input: Input, is_cut: bool) -> io::Result<Parsed> {
    let ends_early = Cell::new(false);
    let records = WholeRecords::new(&mut records as &mut dyn Read, &ends_early);
    let mut parsed = parse(PerfFileReader::parse_pipe(records).map_err(damaged)?, input);
    parsed
        .warnings
        .extend((is_cut || ends_early.get()).then(|| CUT.into()));
    Ok(parsed)
}
