// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making a stream that the parser can read to its end, of what is left of a recording.
//!
//! A file has its event names and build ids at the end, and the size of its data is written last.
//! One that lacks those is turned into the form that perf writes to a pipe.

use byteorder::{ByteOrder, LittleEndian, ReadBytesExt};
use std::{
    cell::Cell,
    io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom},
    ops::Range,
};

/// The magic number of a little-endian recording, and the size of a pipe's header.
pub const PIPE_HEADER: &[u8; 16] = b"PERFILE2\x10\0\0\0\0\0\0\0";
const HEADER_ATTR: u32 = 64;
const HEADER_TRACING_DATA: u32 = 66;
const AUXTRACE: u32 = 71;
const HEADER_FEATURE: u32 = 80;
/// The feature with the names of the events.
const EVENT_DESC: u64 = 12;
/// The ids of one event that fit in a record.
const MAX_IDS: u64 = 8000;
const ATTR_SIZES: Range<u64> = 80..1024;

/// Fails unless the counts in an `EVENT_DESC` fit in it. The parser allocates by them unchecked.
fn check_names(mut section: impl Read) -> io::Result<()> {
    let skip = |section: &mut dyn Read, length| match io::copy(
        &mut section.take(length),
        &mut io::sink(),
    )? {
        skipped if skipped == length => Ok(()),
        _ => Err(io::Error::from(ErrorKind::UnexpectedEof)),
    };
    let (mut head, mut counts) = ([0; 2], [0; 2]);
    section.read_u32_into::<LittleEndian>(&mut head)?;
    for _ in 0..head[0] {
        skip(&mut section, head[1].into())?;
        section.read_u32_into::<LittleEndian>(&mut counts)?;
        skip(
            &mut section,
            8 * u64::from(counts[0]) + u64::from(counts[1]),
        )?;
    }
    Ok(())
}

/// The records of a pipe, without the last if that is cut short.
pub struct WholeRecords<'a, R> {
    records: R,
    next: Cursor<Vec<u8>>,
    is_cut: &'a Cell<bool>,
}

impl<'a, R: Read> WholeRecords<'a, R> {
    /// `records` is what follows the header.
    pub fn new(records: R, is_cut: &'a Cell<bool>) -> Self {
        let next = Cursor::new(PIPE_HEADER.to_vec());
        Self {
            records,
            next,
            is_cut,
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        let mut record = std::mem::take(&mut self.next).into_inner();
        loop {
            record.clear();
            if (&mut self.records).take(8).read_to_end(&mut record)? == 0 {
                return Ok(());
            }
            let size = record.get(6..8).map_or(0, LittleEndian::read_u16);
            if size < 8 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            record.resize(size.into(), 0);
            self.records.read_exact(&mut record[8..])?;
            // These are followed by data that their size leaves out, and that has no stacks.
            let more = match LittleEndian::read_u32(&record) {
                HEADER_TRACING_DATA => (&record[8..]).read_u32::<LittleEndian>()?.into(),
                AUXTRACE => (&record[8..]).read_u64::<LittleEndian>()?,
                HEADER_FEATURE if record[8..].starts_with(&EVENT_DESC.to_le_bytes()) => {
                    match check_names(&record[16..]) {
                        Ok(()) => break,
                        Err(_) => 0,
                    }
                }
                _ => break,
            };
            io::copy(&mut (&mut self.records).take(more), &mut io::sink())?;
        }
        self.next = Cursor::new(record);
        Ok(())
    }
}

impl<R: Read> Read for WholeRecords<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.next.position() == self.next.get_ref().len() as u64 && !self.is_cut.get() {
            match self.advance() {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.is_cut.set(true),
                result => result?,
            }
        }
        self.next.read(buffer)
    }
}

/// Where the parts of a file are.
pub struct Layout {
    attr_size: u64,
    attrs: (u64, u64),
    data: (u64, u64),
    /// The size of a section that perf leaves empty.
    event_types: u64,
    features: u32,
    /// The place of `EVENT_DESC` among them.
    names: Option<usize>,
}

impl Layout {
    pub fn read(file: &mut (impl Read + Seek)) -> io::Result<Self> {
        let mut words = [0; 13];
        file.rewind()?;
        file.read_u64_into::<LittleEndian>(&mut words)?;
        Ok(Self {
            attr_size: words[2],
            attrs: (words[3], words[4]),
            data: (words[5], words[6]),
            event_types: words[8],
            features: words[9..].iter().map(|word| word.count_ones()).sum(),
            names: ((words[9] >> EVENT_DESC) & 1 != 0)
                .then(|| (words[9] % (1 << EVENT_DESC)).count_ones() as usize),
        })
    }

    /// Whether the file has all that its sizes promise. The parser allocates by them unchecked.
    pub fn is_complete(&self, file: &mut (impl Read + Seek)) -> io::Result<bool> {
        let (length, end) = (
            file.seek(SeekFrom::End(0))?,
            self.data.0.saturating_add(self.data.1),
        );
        if self.data.1 == 0 || end.saturating_add(16 * u64::from(self.features)) > length {
            return Ok(false);
        }
        let mut sections = vec![0; 2 * self.features as usize];
        file.seek(SeekFrom::Start(end))?;
        file.read_u64_into::<LittleEndian>(&mut sections)?;
        if sections
            .chunks(2)
            .any(|it| it[0].saturating_add(it[1]) > length)
            || !self.has_whole_traces(file)?
        {
            return Ok(false);
        }
        let Some(&[start, size]) = self.names.and_then(|it| sections.chunks(2).nth(it)) else {
            let has_attrs = ATTR_SIZES.contains(&self.attr_size) && self.attrs.1 <= length;
            return Ok(has_attrs && self.event_types == 0);
        };
        file.seek(SeekFrom::Start(start))?;
        Ok(check_names(file.take(size)).is_ok())
    }

    /// Whether the trace that follows each `AUXTRACE` record is within the data.
    fn has_whole_traces(&self, file: &mut (impl Read + Seek)) -> io::Result<bool> {
        file.seek(SeekFrom::Start(self.data.0))?;
        let (mut left, mut start) = (self.data.1, [0; 16]);
        while left != 0 && file.read_exact(&mut start).is_ok() {
            let mut size = u64::from(LittleEndian::read_u16(&start[6..]));
            if size < 8 {
                // The parser stops here too.
                break;
            }
            if LittleEndian::read_u32(&start) == AUXTRACE {
                size = size.saturating_add(LittleEndian::read_u64(&start[8..]));
                if size > left {
                    return Ok(false);
                }
            }
            left = left.saturating_sub(size);
            file.seek_relative(size as i64 - 16)?;
        }
        Ok(true)
    }

    /// The records that a pipe would have had.
    pub fn records(&self, mut file: impl Read + Seek) -> io::Result<impl Read> {
        if !ATTR_SIZES.contains(&self.attr_size) {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut events = Vec::new();
        for index in 0..self.attrs.1 / self.attr_size {
            // Each is a struct perf_event_attr, and then where its ids are.
            let (mut attr, mut ids) = (vec![0; self.attr_size as usize - 16], [0; 2]);
            file.seek(SeekFrom::Start(
                self.attrs.0.saturating_add(index * self.attr_size),
            ))?;
            file.read_exact(&mut attr)?;
            file.read_u64_into::<LittleEndian>(&mut ids)?;
            file.seek(SeekFrom::Start(ids[0]))?;
            (&mut file)
                .take(ids[1].min(8 * MAX_IDS))
                .read_to_end(&mut attr)?;
            events.extend(u64::to_le_bytes(
                u64::from(HEADER_ATTR) | ((attr.len() as u64 + 8) << 48),
            ));
            events.extend(attr);
        }
        file.seek(SeekFrom::Start(self.data.0))?;
        let size = Some(self.data.1).filter(|&size| size != 0);
        Ok(Cursor::new(events).chain(file.take(size.unwrap_or(u64::MAX))))
    }
}

#[cfg(test)]
#[test]
fn counts_must_fit() {
    let section = |ids: u32| [1, 4, 0, ids, 4, 0, 0, 0].map(u32::to_le_bytes).concat();
    assert!(check_names(&section(1)[..]).is_ok());
    assert!(check_names(&section(u32::MAX)[..]).is_err());
}
