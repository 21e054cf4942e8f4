// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading a `jit-PID.dump`, as tools/perf/Documentation/jitdump-specification.txt describes it.
//!
//! A JIT maps that file as code, so that a record tells where it is. It has a time for each
//! function, and so gives a perf map whose every length is known.

use super::map::PerfMap;
use crate::files;
use byteorder::{LittleEndian, ReadBytesExt};
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: u32 = 40;
/// `JITDUMP_FLAGS_ARCH_TIMESTAMP`: the times are not those of `CLOCK_MONOTONIC`.
const ARCH_TIMESTAMP: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// No more of a name is read, and no more of all names.
const MAX_NAME: u64 = 32 << 10;
const MAX_TEXT: usize = 256 << 20;

/// A jitdump as its process has it mapped.
#[derive(Clone)]
pub struct MappedDump {
    path: PathBuf,
    inode: u64,
}

impl MappedDump {
    pub fn new(path: &Path, inode: u64) -> Option<Self> {
        let name = path.file_name()?.as_bytes();
        (name.starts_with(b"jit-") && name.ends_with(b".dump")).then(|| Self {
            path: path.into(),
            inode,
        })
    }

    /// The very file that the process has mapped.
    pub fn open(&self, pid: i32) -> Option<File> {
        let theirs = files::proc_directory(pid)
            .join("root")
            .join(self.path.strip_prefix("/").ok()?);
        let mut found = [&theirs, &self.path]
            .into_iter()
            .filter_map(|it| files::open(it, 0));
        // overlayfs can have the number of the layer in the high bits.
        found.find(|file| {
            file.metadata()
                .is_ok_and(|it| it.ino() as u32 == self.inode as u32)
        })
    }
}

#[derive(Default)]
struct Converter {
    text: Vec<u8>,
    lengths: Vec<(u64, u64)>,
    /// By the index of each function, its name.
    names: rustc_hash::FxHashMap<u64, Vec<u8>>,
}

impl Converter {
    fn take_record(&mut self, dump: &mut BufReader<File>) -> io::Result<()> {
        let (kind, size) = (
            dump.read_u32::<LittleEndian>()?,
            dump.read_u32::<LittleEndian>()?,
        );
        let time = dump.read_u64::<LittleEndian>()?;
        let mut body = dump.take(
            size.checked_sub(16)
                .ok_or(io::ErrorKind::InvalidData)?
                .into(),
        );
        // Each starts with the ids of its process and thread, and the address of the code.
        let mut words = [0; 6];
        let function = match kind {
            CODE_LOAD => {
                body.read_u64_into::<LittleEndian>(&mut words[..5])?;
                let mut name = Vec::new();
                (&mut body).take(MAX_NAME).read_until(0, &mut name)?;
                // The JIT may not have written all of it yet.
                if name.pop() != Some(0) && body.limit() != 0 && name.len() + 1 < MAX_NAME as usize
                {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                name.retain(|&byte| byte != b'\n');
                self.names.insert(words[4], name);
                Some((words[2], words[3], words[4]))
            }
            CODE_MOVE => {
                body.read_u64_into::<LittleEndian>(&mut words)?;
                Some((words[3], words[4], words[5]))
            }
            _ => None,
        };
        if let Some((address, size, name)) =
            function.and_then(|it| Some((it.0, it.1, self.names.get(&it.2)?)))
        {
            // Threads can write their records out of order.
            let time = self.lengths.last().map_or(time, |it| it.0.max(time));
            self.lengths.push((time, self.text.len() as u64));
            write!(self.text, "{address:x} {size:x} ")?;
            self.text.extend(name.iter().chain(b"\n"));
            self.lengths.push((time, self.text.len() as u64));
        }
        let rest = body.limit() as i64;
        dump.seek_relative(rest)
    }
}

/// The functions that a jitdump has so far.
pub fn read(file: &File) -> io::Result<PerfMap> {
    let (mut dump, mut header) = (BufReader::new(File::open(files::path_of(file))?), [0; 10]);
    dump.read_u32_into::<LittleEndian>(&mut header)?;
    let rest = header[2]
        .checked_sub(HEADER_SIZE)
        .filter(|_| header[0] == MAGIC);
    dump.seek_relative(rest.ok_or(io::ErrorKind::InvalidData)?.into())?;
    let mut converter = Converter::default();
    while converter.text.len() < MAX_TEXT && converter.take_record(&mut dump).is_ok() {}
    if u64::from(header[8]) & ARCH_TIMESTAMP != 0 {
        converter.lengths.clear();
    }
    Ok(PerfMap {
        file: files::in_memory(&converter.text)?.into(),
        lengths: converter.lengths,
    })
}
