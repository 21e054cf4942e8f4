// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The compression around pprof's and Firefox's files.

use flate2::{write::GzEncoder, Compression};
use std::io::{self, Write};

/// How a gzipped file starts.
pub const MAGIC: [u8; 2] = [0x1f, 0x8b];

pub fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes)?;
    packed.finish()
}
