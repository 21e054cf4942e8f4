// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Loading the module, and the cure on this machine if that cannot be done.

use crate::Text;
use rustix::thread::{capabilities, CapabilitySet};
use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

pub(crate) const DEVICE: &str = "/dev/framewalk";
/// An ordinary user's `PATH` does not have kmod's programs.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const DKMS: &str = "/var/lib/dkms/framewalk";
const DKMS_KEY: &str = "/var/lib/dkms/mok.pub";

/// Runs one of kmod's programs on the module.
fn kmod(program: &str, options: &[&str]) -> std::io::Result<Output> {
    let mut command = Command::new(program);
    command.env("PATH", SYSTEM_PATH).env("LC_ALL", "C");
    command.args(options).arg("framewalk").output()
}

fn is_installed() -> bool {
    kmod("modprobe", &["--dry-run"]).is_ok_and(|output| output.status.success())
}

/// The name of the key that the installed module is signed with, which is empty if it is unsigned.
pub fn module_signer() -> Option<Text> {
    let output = kmod("modinfo", &["-F", "signer"]).ok()?;
    (output.status.success()).then(|| output.stdout.trim_ascii().into())
}

fn may_load() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_MODULE))
}

fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

/// Whether the running kernel has the patches, if it lists its symbols.
pub(crate) fn is_kernel_patched() -> Option<bool> {
    let symbols = fs::read_to_string("/proc/kallsyms").ok()?;
    Some(symbols.contains(" unwind_user_register_backend\n"))
}

/// What gets the module loaded on this machine.
pub(crate) fn cure() -> String {
    let system = rustix::system::uname();
    let release = Text::from(system.release().to_bytes());
    if is_installed() {
        "run `modprobe framewalk` as root".into()
    } else if !exists(&format!("/lib/modules/{release}")) {
        format!(
            "there are no modules for Linux {release} here: in a container, load it on the \
                host and \
            pass /dev/framewalk in; after an upgrade, reboot"
        )
    } else if is_kernel_patched() == Some(true) {
        format!("install framewalk-module-{release}, or run `make install KDIR=...` in its source")
    } else if !exists(DKMS) {
        "install the package framewalk-dkms, which `make deb` or `make rpm` makes".into()
    } else if !exists(&format!("/lib/modules/{release}/build")) {
        let headers = match exists("/etc/debian_version") {
            true => "linux-headers",
            false => "kernel-devel",
        };
        format!("DKMS needs this kernel's headers to build it: install {headers}-{release}")
    } else {
        format!(
            "DKMS has not built it for Linux {release}: `/usr/libexec/framewalk/module install` \
            tries again, and says what is wrong"
        )
    }
}

fn cure_for_signature() -> String {
    let key = match exists(DKMS_KEY) {
        true => DKMS_KEY,
        false => "CERTIFICATE",
    };
    let enrol = format!("run `mokutil --import {key}`, reboot, and confirm the key");
    match exists("/sys/firmware/efi") {
        true => format!("the kernel does not trust its signature; {enrol}"),
        false => format!(
            "the kernel does not trust its signature; boot without module.sig_enforce=1, or with \
            Secure Boot, and then {enrol}"
        ),
    }
}

/// Whether the module is installed, and the caller may load it.
pub(crate) fn can_load() -> bool {
    may_load() && is_installed()
}

/// Loads the module, or returns why the kernel has refused it, with the cure.
pub(crate) fn load() -> Result<(), String> {
    let output = kmod("modprobe", &[]).map_err(|error| format!("modprobe: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    let said = Text::from(output.stderr.trim_ascii()).to_string();
    let is_set = |file| fs::read_to_string(file).is_ok_and(|value| value.trim() == "1");
    // The texts of EKEYREJECTED and ENOKEY.
    let cure = if said.contains("Key was rejected") || said.contains("key not available") {
        cure_for_signature()
    } else if is_set("/proc/sys/kernel/modules_disabled") {
        "kernel.modules_disabled is set; name it in /etc/modules-load.d, and reboot".into()
    } else {
        format!("{said}; `dmesg | grep framewalk` names the cause")
    };
    Err(cure)
}
