// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Saying which files have no names, and how to get them on this distribution.

use crate::output::share;
use framewalk_profile::{profile::file_name, questions::Share};
use std::fs;

/// The files that are named.
const SHOWN: usize = 3;

/// By an id in os-release: the debug packages, and the debuginfod server if there is one.
const CURES: [(&str, &str, Option<&str>); 6] = [
    (
        "ubuntu",
        "their -dbgsym packages",
        Some("debuginfod.ubuntu.com"),
    ),
    (
        "debian",
        "their -dbgsym packages",
        Some("debuginfod.debian.net"),
    ),
    ("rhel", "them with `dnf debuginfo-install`", None),
    (
        "fedora",
        "them with `dnf debuginfo-install`",
        Some("debuginfod.fedoraproject.org"),
    ),
    (
        "opensuse",
        "their -debuginfo packages",
        Some("debuginfod.opensuse.org"),
    ),
    (
        "arch",
        "their -debug packages",
        Some("debuginfod.archlinux.org"),
    ),
];

/// The cure for a distribution's own files. One that only derives from another has other builds,
/// which that one's server lacks.
fn cure_for_packages(os_release: &str) -> String {
    let ids = |key| {
        let value = os_release.lines().find_map(|it| it.strip_prefix(key));
        value
            .unwrap_or_default()
            .trim_matches('"')
            .split([' ', '-'])
    };
    let known = |id| CURES.iter().find(|it| it.0 == id);
    match (ids("ID=").find_map(known), ids("ID_LIKE=").find_map(known)) {
        (Some((_, packages, Some(server))), _) => {
            format!("install {packages}, or set DEBUGINFOD_URLS=https://{server}")
        }
        (Some((_, packages, _)), _) | (_, Some((_, packages, _))) => format!("install {packages}"),
        _ => "install their debug packages, or set DEBUGINFOD_URLS".into(),
    }
}

/// Two lines on the files whose frames have no names, if those are at least 1% of `all` frames.
pub fn lines(files: &[Share<'_>], all: u64) -> String {
    let unnamed = files
        .iter()
        .fold(0u64, |sum, it| sum.saturating_add(it.weight));
    if files.is_empty() || unnamed < all.div_ceil(100) {
        return String::new();
    }
    // A file with under 0.1% would show as 0.0%.
    let large = files.partition_point(|it| it.weight >= all.div_ceil(1000));
    let shown = &files[..large.clamp(1, SHOWN)];
    let mut list: Vec<_> = shown
        .iter()
        .map(|it| format!("{} {}", share(it.weight, all), file_name(it.name)))
        .collect();
    list.extend(
        (files.len() > shown.len()).then(|| format!("{} more files", files.len() - shown.len())),
    );
    let is_packaged = |it: &Share<'_>| {
        ["/usr/", "/lib", "/bin/", "/sbin/"]
            .iter()
            .any(|start| it.name.starts_with(start))
            && !it.name.starts_with("/usr/local/")
    };
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let cure = match is_packaged(&files[0]) {
        true => cure_for_packages(&os_release),
        false => "keep the symbols in the build, or give --debug-file".into(),
    };
    format!(
        "\n  frames without names: {}\n  for those, {cure}",
        list.join(", ")
    )
}

#[cfg(test)]
#[test]
fn the_cure_is_that_of_the_distribution() {
    assert!(cure_for_packages("ID=ubuntu\nID_LIKE=debian").ends_with("debuginfod.ubuntu.com"));
    assert!(
        cure_for_packages("VERSION_ID=1\nID=\"opensuse-tumbleweed\"").ends_with("opensuse.org")
    );
    assert!(
        cure_for_packages("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"")
            .ends_with("debuginfo-install`")
    );
    assert!(cure_for_packages("").contains("their debug packages"));
}
