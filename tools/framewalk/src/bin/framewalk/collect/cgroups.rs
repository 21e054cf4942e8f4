// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The cgroups of samples, and the containers and services that they stand for.

use framewalk::Text;
use framewalk_profile::profile::{name, Name};
use rustc_hash::FxHashMap;
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Where the hierarchy that perf goes by may be: with version 1, with both versions, or with 2.
const ROOTS: [&str; 3] = [
    "/sys/fs/cgroup/perf_event",
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup",
];

#[derive(Default)]
pub struct Cgroups {
    root: PathBuf,
    /// By id, which is the inode number: each path, and whether it was gone at the last sweep.
    known: FxHashMap<u64, (Text, bool)>,
}

impl Cgroups {
    fn directory(root: &Path, path: &Path) -> PathBuf {
        root.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn discover(&mut self) {
        let is_mounted = |root: &&str| Path::new(root).join("cgroup.procs").exists();
        let Some(root) = ROOTS.into_iter().find(is_mounted) else {
            return;
        };
        self.root = root.into();
        let mut paths = vec![PathBuf::from("/")];
        while let Some(path) = paths.pop() {
            let directory = Self::directory(&self.root, &path);
            let id = directory.metadata().map(|meta| meta.ino());
            self.known
                .extend(id.map(|id| (id, (path.as_path().into(), false))));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            let children = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
            paths.extend(children.map(|entry| path.join(entry.file_name())));
        }
    }

    /// Takes the body of a `PERF_RECORD_CGROUP`.
    pub fn created(&mut self, record: &[u8]) {
        if let Some((id, rest)) = record.split_first_chunk() {
            let path = rest.split(|&byte| byte == 0).next().unwrap_or_default();
            self.known
                .insert(u64::from_ne_bytes(*id), (path.into(), false));
        }
    }

    pub fn path(&self, id: u64) -> Option<Name> {
        // A 32-bit kernel has the rest of an id in the inode's generation.
        let known = self.known.get(&id).or(self.known.get(&(id as u32).into()));
        known.map(|it| name(it.0.as_bytes()))
    }

    /// Forgets those that were gone at the last call too.
    pub fn sweep(&mut self) {
        self.known.retain(|&id, (path, was_gone)| {
            let meta = Self::directory(&self.root, path.as_path()).metadata();
            let is_gone = !meta.is_ok_and(|meta| meta.ino() as u32 == id as u32);
            !(std::mem::replace(was_gone, is_gone) && is_gone)
        });
    }
}

/// The id that Docker, containerd, CRI-O or Podman has for a cgroup's container, or the name that
/// LXC or systemd-nspawn has.
pub fn container(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').find_map(|part| {
        let unit = part.strip_suffix(".scope");
        let id = unit.unwrap_or(part).rsplit(['-', ':']).next()?;
        let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_id && !part.contains("conmon-"))
            .then_some(id)
            .or_else(|| part.strip_prefix("lxc.payload."))
            .or_else(|| {
                part.strip_prefix("systemd-nspawn@")?
                    .strip_suffix(".service")
            })
            .or_else(|| {
                unit?
                    .strip_prefix("machine-")
                    .filter(|it| !it.starts_with("qemu"))
            })
    })
}

/// The systemd service that a cgroup is of.
pub fn service(cgroup: &str) -> Option<&str> {
    let mut units = cgroup
        .rsplit('/')
        .filter_map(|part| part.strip_suffix(".service"));
    units.next().filter(|unit| !unit.starts_with("user@"))
}

#[cfg(test)]
#[test]
fn containers_as_their_runtimes_name_them() {
    let id = "0123456789abcdef".repeat(4);
    for (cgroup, expected) in [
        (format!("/system.slice/docker-{id}.scope"), Some(&*id)),
        (format!("/docker/{id}/init"), Some(&id)),
        (
            format!("/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope"),
            Some(&id),
        ),
        (
            format!("/system.slice/pod1.slice:cri-containerd:{id}"),
            Some(&id),
        ),
        (
            format!("/machine.slice/libpod-{id}.scope/container"),
            Some(&id),
        ),
        (format!("/machine.slice/libpod-conmon-{id}.scope"), None),
        (
            "/lxc.payload.web/system.slice/cron.service".into(),
            Some("web"),
        ),
        (
            "/machine.slice/systemd-nspawn@db.service/payload".into(),
            Some("db"),
        ),
        ("/system.slice/docker.service".into(), None),
    ] {
        assert_eq!(container(&cgroup), expected, "{cgroup}");
    }
}
