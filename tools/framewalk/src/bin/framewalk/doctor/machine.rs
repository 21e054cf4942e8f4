// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the machine says of itself.

use super::finding::{Finding, State};
use std::{fs, path::Path, process::Command};

const SECURE_BOOT: &str =
    "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

fn read(path: &str) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(bytes.trim_ascii()).into()
}

/// The value on the first line of a file that starts with `key`.
fn field(path: &str, key: &str, separator: char) -> Option<String> {
    let text = read(path);
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(
        line.split_once(separator)?
            .1
            .trim_matches([' ', '"'])
            .into(),
    )
}

pub fn system() -> Finding {
    let name = rustix::system::uname();
    let [release, machine] = [name.release(), name.machine()].map(|it| it.to_string_lossy());
    let parts = [
        Some(format!("Linux {release} on {machine}")),
        field("/etc/os-release", "PRETTY_NAME=", '='),
        field("/proc/cpuinfo", "model name", ':'),
    ];
    State::Ok.of(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

pub fn signing() -> Finding {
    let lockdown = read("/sys/kernel/security/lockdown");
    let reasons = [
        (read(SECURE_BOOT).ends_with('\x01'), "Secure Boot"),
        (
            !lockdown.is_empty() && !lockdown.contains("[none]"),
            "lockdown",
        ),
        (
            read("/sys/module/module/parameters/sig_enforce") == "Y",
            "module.sig_enforce",
        ),
    ];
    let reasons: Vec<_> = (reasons.into_iter())
        .filter_map(|(is_on, reason)| is_on.then_some(reason))
        .collect();
    let signer = framewalk::module_signer().map(|it| it.to_string());
    let signature = match signer.as_deref() {
        None => "is not installed",
        Some("") => "is not signed",
        // A key's name can have that of the host in it.
        Some(signer) if signer.contains("DKMS") => "is signed with DKMS's key",
        Some(_) => "is signed",
    };
    let reasons = reasons.join(", ");
    if reasons.is_empty() {
        State::Ok.of(format!("not required; the module {signature}"))
    } else if Path::new("/sys/module/framewalk").exists() {
        State::Ok.of(format!("required by {reasons}; the module is loaded"))
    } else {
        State::Warning.of(format!(
            "required by {reasons}; the module {signature}, and takes a key that the kernel knows"
        ))
    }
}

pub fn perf() -> Finding {
    let output = Command::new("perf").arg("--version").output().ok();
    match output.filter(|it| it.status.success()) {
        Some(output) => State::Ok.of(String::from_utf8_lossy(output.stdout.trim_ascii())),
        None => State::Warning.of("`framewalk record` needs perf; on Debian, install linux-perf"),
    }
}

pub fn sysctls() -> impl Iterator<Item = (&'static str, Finding)> {
    let all = [
        (
            "perf_event_paranoid",
            i64::MIN..=2,
            "Debian's and Ubuntu's kernels then let only root profile",
        ),
        (
            "perf_event_max_stack",
            127..=i64::MAX,
            "deeper stacks are cut; the default is 127",
        ),
        (
            "perf_event_max_sample_rate",
            4000..=i64::MAX,
            "that is below perf's usual rate; the kernel lowers it when samples take long",
        ),
        (
            "kptr_restrict",
            0..=1,
            "the kernel's own frames have no names, even for root",
        ),
    ];
    all.into_iter().map(|(name, good, otherwise)| {
        let finding = match read(&format!("/proc/sys/kernel/{name}")).parse() {
            Ok(value) if good.contains(&value) => State::Ok.of(format!("{value}")),
            Ok(value) => State::Warning.of(format!("{value}; {otherwise}")),
            Err(_) => State::Warning.of("cannot be read"),
        };
        (name, finding)
    })
}
