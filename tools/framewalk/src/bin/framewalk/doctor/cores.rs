// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kinds of core and the memory nodes of this machine.

use crate::cpus;
use std::{fs, path::Path};

/// One CPU that stands for all of its kind on its node.
#[derive(Debug, PartialEq)]
pub struct Core {
    pub cpu: usize,
    /// Where there are several kinds, each has its own counters: their name, and their perf type.
    pub pmu: Option<(String, u32)>,
    pub node: Option<String>,
}

/// The entries of a directory that have a list of CPUs in a file, each with that list.
fn groups(directory: &Path, file: &str) -> Vec<(String, Vec<i32>)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let group = |entry: fs::DirEntry| {
        let list = fs::read_to_string(entry.path().join(file)).ok()?;
        Some((entry.file_name().into_string().ok()?, cpus::parse(&list)))
    };
    entries.filter_map(group).collect()
}

/// The first of `usable` for each kind and node, as the directory `sys` describes them.
pub fn representatives(sys: &Path, usable: impl Iterator<Item = usize>) -> Vec<Core> {
    let devices = sys.join("bus/event_source/devices");
    let (pmus, nodes) = (
        groups(&devices, "cpus"),
        groups(&sys.join("devices/system/node"), "cpulist"),
    );
    let mut cores = Vec::<Core>::new();
    for cpu in usable {
        let group_in = |groups: &[(String, Vec<i32>)]| {
            let group = groups.iter().find(|it| it.1.contains(&(cpu as i32)));
            group.map(|it| it.0.clone())
        };
        let pmu = group_in(&pmus).filter(|_| pmus.len() > 1).and_then(|name| {
            let kind = fs::read_to_string(devices.join(&name).join("type")).ok()?;
            Some((name, kind.trim().parse().ok()?))
        });
        let node = group_in(&nodes);
        if !cores.iter().any(|it| it.pmu == pmu && it.node == node) {
            cores.push(Core { cpu, pmu, node });
        }
    }
    cores
}

#[cfg(test)]
#[test]
fn one_cpu_of_each_kind_on_each_node() {
    let sys = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("bus/event_source/devices/cpu_core/cpus", "0-1,4-5\n"),
        ("bus/event_source/devices/cpu_core/type", "4\n"),
        ("bus/event_source/devices/cpu_atom/cpus", "2-3\n"),
        ("bus/event_source/devices/cpu_atom/type", "10\n"),
        ("bus/event_source/devices/software/type", "1\n"),
        ("devices/system/node/node0/cpulist", "0-3\n"),
        ("devices/system/node/node1/cpulist", "4-5\n"),
    ] {
        let path = sys.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let cores = representatives(sys.path(), 1..6).into_iter();
    let found = Vec::from_iter(cores.map(|it| (it.cpu, it.pmu.unwrap().1)));
    assert_eq!(found, [(1, 4), (2, 10), (4, 4)]);
}
