// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making up a perf.data, as tools/perf/Documentation/perf.data-file-format.txt describes it.

use crate::place::{Place, Program};
use framewalk_profile::profile::since_epoch;
use std::{
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    time::SystemTime,
};

/// The marks before the addresses of each context in a callchain.
pub const KERNEL: u64 = -128i64 as u64;
pub const USER: u64 = -512i64 as u64;
pub const SECOND: u64 = 1_000_000_000;
/// Higher than any process id, so that /proc never has it.
pub const PID: u32 = 5_000_000;

/// The type and the config of an event.
pub const CPU_CLOCK: (u32, u64) = (1, 0);
pub const PAGE_FAULTS: (u32, u64) = (1, 2);

const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;
const MISC_EXEC: u16 = 1 << 13;

pub struct Recording {
    events: Vec<(&'static str, Vec<u8>)>,
    data: Vec<u8>,
    build_ids: Vec<u8>,
    /// Whether it says what time its clock's 0 was, which is the epoch.
    pub has_date: bool,
    /// Those of the next records.
    pub time: u64,
    pub pid: u32,
    pub event: usize,
    pub period: u64,
    cgroup: Option<u64>,
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes()).collect()
}

pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | (u64::from(high) << 32)
}

/// Text that is ended by a null byte, and padded to a multiple of 8.
fn padded(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let header = pair(kind, u32::from(misc) | ((8 + body.len() as u32) << 16));
    [&words(&[header]), body].concat()
}

pub fn now() -> u64 {
    since_epoch(SystemTime::now())
}

impl Recording {
    /// One that starts now, without records.
    pub fn of(events: &[(&'static str, (u32, u64))]) -> Self {
        let attr = |(kind, config)| {
            // IP, TID, TIME, CALLCHAIN, PERIOD and IDENTIFIER; sample_id_all and use_clockid.
            let (format, flags) = (0x1_0127, (1 << 18) | (1 << 25));
            let mut attr = [0; 16];
            attr[..6].copy_from_slice(&[pair(kind, 128), config, 1, format, 0, flags]);
            attr[11] = pair(0, libc::CLOCK_MONOTONIC as u32);
            words(&attr)
        };
        Self {
            events: events
                .iter()
                .map(|&(name, kind)| (name, attr(kind)))
                .collect(),
            data: Vec::new(),
            build_ids: Vec::new(),
            has_date: true,
            time: now(),
            pid: PID,
            event: 0,
            period: 1,
            cgroup: None,
        }
    }

    /// One of `cpu-clock`, in which a program has just started.
    pub fn running(program: &Program) -> Self {
        let mut recording = Self::of(&[("cpu-clock", CPU_CLOCK)]);
        recording.exec(program);
        recording
    }

    /// The id of the event, then the process and thread, then the time.
    fn stamp(&mut self) -> [u64; 3] {
        self.time += 1000;
        [self.event as u64 + 1, pair(self.pid, self.pid), self.time]
    }

    fn add(&mut self, kind: u32, misc: u16, head: &[u64], text: Option<&[u8]>) {
        let [id, task, time] = self.stamp();
        let body = [
            words(head),
            text.map(padded).unwrap_or_default(),
            words(&[task, time, id]),
        ];
        self.data.extend(record(kind, misc, &body.concat()));
    }

    /// The process becomes a program, under the name `app`.
    pub fn exec(&mut self, program: &Program) {
        let task = pair(self.pid, self.pid);
        self.add(3, MISC_EXEC, &[task], Some(b"app"));
        self.map(&program.path, program.code());
    }

    /// The process maps code of a file.
    pub fn map(&mut self, path: &Path, [address, length, offset]: [u64; 3]) {
        let (task, inode) = (
            pair(self.pid, self.pid),
            path.metadata().map_or(0, |it| it.ino()),
        );
        let head = [task, address, length, offset, 0, inode, 0, pair(5, 2)];
        self.add(10, MISC_USER, &head, Some(path.as_os_str().as_bytes()));
    }

    /// The process gets a child, which the next records are of.
    pub fn fork(&mut self) {
        let ids = pair(self.pid + 1, self.pid);
        self.add(7, 0, &[ids, ids, self.time], None);
        self.pid += 1;
    }

    /// The next samples are in a new cgroup. If any are, all must be.
    pub fn enter_cgroup(&mut self, path: &str) {
        let id = self.cgroup.map_or(1, |it| it + 1);
        self.cgroup = Some(id);
        // PERF_SAMPLE_CGROUP is bit 21 of the attribute's fourth word.
        self.events.iter_mut().for_each(|it| it.1[26] |= 1 << 5);
        self.add(19, 0, &[id], Some(path.as_bytes()));
    }

    /// The thread is back on a CPU.
    pub fn wake(&mut self) {
        self.add(14, 0, &[], None);
    }

    /// The kernel loads a BPF program of 256 bytes, or unloads it.
    pub fn kernel_symbol(&mut self, address: u64, name: &str, is_unloaded: bool) {
        let head = [address, pair(256, 1 | (u32::from(is_unloaded) << 16))];
        self.add(17, 0, &head, Some(name.as_bytes()));
    }

    /// perf has found this build id at the program's path, when it ended.
    pub fn list_build_id(&mut self, program: &Program) {
        let mut id = program.build_id();
        id.resize(24, 0);
        let mut path = padded(program.path.as_os_str().as_bytes());
        path.extend([0; 4]);
        self.build_ids
            .extend(record(0, MISC_USER, &[&[0xff; 4][..], &id, &path].concat()));
    }

    /// A sample at `ip`, with a callchain that has its marks.
    pub fn precise_sample(&mut self, ip: u64, chain: &[u64]) {
        let [id, task, time] = self.stamp();
        let head = [id, ip, task, time, self.period, chain.len() as u64];
        let misc = if ip >> 63 == 0 {
            MISC_USER
        } else {
            MISC_KERNEL
        };
        self.data.extend(record(
            9,
            misc,
            &words(&[&head, chain, self.cgroup.as_slice()].concat()),
        ));
    }

    /// A sample with these user addresses, from the innermost on.
    pub fn sample(&mut self, chain: &[u64]) {
        self.precise_sample(chain[0], &[&[USER], chain].concat());
    }

    pub fn save(&self, place: &Place, name: &str) {
        let count = self.events.len() as u64;
        let (mut attrs, mut names) = (Vec::new(), words(&[pair(count as u32, 128)]));
        for ((name, attr), index) in self.events.iter().zip(0..) {
            attrs.extend([&attr[..], &words(&[104 + 8 * index, 8])].concat());
            let name = padded(name.as_bytes());
            let length = words(&[pair(1, name.len() as u32)]);
            names.extend([&attr[..], &length, &name, &words(&[index + 1])].concat());
        }
        let clock = words(&[pair(1, libc::CLOCK_MONOTONIC as u32), 0, 0]);
        let mut features = vec![(2, &self.build_ids), (12, &names)];
        features.extend(self.has_date.then_some((29, &clock)));

        let (attrs_at, data_size) = (104 + 8 * count, self.data.len() as u64);
        let data_at = attrs_at + attrs.len() as u64;
        let bits = features.iter().map(|it| 1 << it.0).sum();
        let mut file = b"PERFILE2".to_vec();
        file.extend(words(&[
            104,
            144,
            attrs_at,
            144 * count,
            data_at,
            data_size,
            0,
            0,
            bits,
            0,
            0,
            0,
        ]));
        file.extend(words(&Vec::from_iter(1..=count)));
        file.extend([&attrs[..], &self.data].concat());
        let mut at = data_at + data_size + 16 * features.len() as u64;
        for (_, section) in &features {
            file.extend(words(&[at, section.len() as u64]));
            at += section.len() as u64;
        }
        features.iter().for_each(|it| file.extend(it.1));
        place.write(name, file);
    }
}

/// A place whose `perf.data` has one sample, in `one`.
pub fn with_one_sample() -> Place {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    recording.sample(&[app.at("one"), app.at("_start")]);
    recording.save(&place, "perf.data");
    place
}
