// SPDX-License-Identifier: GPL-2.0

//! The names that a JIT has written to `/tmp/perf-PID.map`.

use crate::{
    files,
    profile::{name, Name},
};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

/// No more of a map is read, and no more of one of its lines.
const MAX_SIZE: u64 = 1 << 30;
const MAX_LINE: u64 = 64 << 10;

/// In a container, a process has its own `/tmp`, and knows itself by another id.
pub fn open(pid: i32, roots: &[PathBuf]) -> Option<File> {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let inner = ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok());
    let theirs = format!("/proc/{pid}/root/tmp/perf-{}.map", inner.unwrap_or(pid));
    let roots = roots.iter().map(|it| &**it).chain([Path::new("/")]);
    let others = roots.map(|root| root.join(format!("tmp/perf-{pid}.map")));
    [theirs.into()]
        .into_iter()
        .chain(others)
        .find_map(|path| files::open(&path, libc::O_NOFOLLOW))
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

/// The function at each address. Of two lines for one, the later counts.
pub fn functions(mut map: &File, addresses: &[u64]) -> Vec<Option<Name>> {
    let mut sorted: Vec<_> = addresses.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut functions = vec![None; addresses.len()];
    let _ = map.rewind();
    let (mut lines, mut line) = (BufReader::new(map.take(MAX_SIZE)), Vec::new());
    while let Ok(1..) = (&mut lines).take(MAX_LINE).read_until(b'\n', &mut line) {
        if let Some((start, size, function)) = entry(&line) {
            let after = &sorted[sorted.partition_point(|it| it.0 < start)..];
            for &(_, index) in after.iter().take_while(|it| it.0 - start < size) {
                functions[index] = Some(name(function));
            }
        }
        line.clear();
    }
    functions
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn maps_as_runtimes_write_them() {
        let mut map = tempfile::tempfile().unwrap();
        let lines = "10 10 old\n0x0000000000000018 0x8 void a.B::c(int, \
            int)\r\nnonsense\n\n30\t1  JS:*f x.js:1";
        map.write_all(lines.as_bytes()).unwrap();
        let found = super::functions(&map, &[0x30, 0x17, 0x18, 0x20]);
        let found: Vec<_> = found.iter().map(|it| it.as_deref()).collect();
        assert_eq!(
            found,
            [
                Some("JS:*f x.js:1"),
                Some("old"),
                Some("void a.B::c(int, int)"),
                None
            ]
        );
    }
}
