// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The containers and services that cgroups stand for.

use crate::profile::Name;

/// The labels `cgroup` and `container` of the samples in a cgroup.
pub fn labels(cgroup: Option<Name>) -> impl Iterator<Item = (Name, Name)> {
    let container = cgroup.as_deref().and_then(container).map(Name::from);
    let all = [("cgroup", cgroup), ("container", container)].into_iter();
    all.filter_map(|(key, value)| Some((key.into(), value?)))
}

/// The id and the path in the body of a `PERF_RECORD_CGROUP`.
pub fn parse_record(body: &[u8]) -> Option<(u64, &[u8])> {
    let (id, rest) = body.split_first_chunk()?;
    Some((
        u64::from_le_bytes(*id),
        rest.split(|&byte| byte == 0).next()?,
    ))
}

/// The id that Docker, containerd, CRI-O or Podman has for a cgroup's container, or the name that
/// LXC or systemd-nspawn has.
fn container(cgroup: &str) -> Option<&str> {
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
