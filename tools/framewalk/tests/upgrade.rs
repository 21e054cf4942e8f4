// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The scripts of the package framewalk-dkms, run in a directory that stands for the root, with
//! stand-ins for DKMS, kmod and systemd. `tools/vm/test-packages` has the real DKMS.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};
use tempfile::TempDir;

const MODULE: &str = "lib/modules/running/updates/dkms/framewalk.ko";

/// A build fails with the text in the file `failure`, and gives the text in `source`.
const DKMS: &str = r#"
updates=lib/modules/running/updates
build() { [ ! -e failure ] || { cp failure var/lib/dkms/framewalk/1/build/make.log; exit 10; }; }
case $1 in
status) [ ! -e $updates/dkms/framewalk.ko ] || echo "framewalk/1, running: installed" ;;
build) build ;;
install) build; [ -z "$(find $updates -name framewalk.ko)" ] && cp source $updates/dkms/framewalk.ko ;;
remove) rm $updates/dkms/framewalk.ko ;;
esac"#;
const SYSTEMCTL: &str = r#"
if [ "$2" = is-active ]; then [ -e "$3" ]; else echo "$*" >>log; fi"#;

struct System(TempDir);

impl System {
    fn new() -> Self {
        let system = Self(tempfile::tempdir().unwrap());
        for (file, source) in [
            ("prerm", "debian/framewalk-dkms.prerm"),
            ("postinst", "debian/framewalk-dkms.postinst"),
            ("kernel-hook", "debian/kernel-hook"),
            ("usr/libexec/framewalk/module", "packaging/module"),
            ("usr/libexec/framewalk/services", "packaging/services"),
        ] {
            let source = format!("{}/../../{source}", env!("CARGO_MANIFEST_DIR"));
            let mut script = fs::read_to_string(source).unwrap();
            for top in ["/lib/modules", "/var/", "/usr/libexec", "/sys/", "/run/"] {
                script = script.replace(top, &format!(".{top}"));
            }
            system.write(file, &script.replace("@VERSION@", "1"));
        }
        for (program, script) in [
            ("dkms", DKMS),
            ("systemctl", SYSTEMCTL),
            ("deb-systemd-invoke", "echo \"$*\" >>log"),
            ("rmmod", "echo rmmod >>log"),
            ("depmod", ""),
            ("uname", "echo running"),
        ] {
            system.write(&format!("bin/{program}"), &format!("#!/bin/sh\n{script}\n"));
        }
        for file in [
            "lib/modules/running/build/include",
            "var/lib/dkms/framewalk/1/build/make.log",
            "sys/module/framewalk/initstate",
            "run/systemd/system/unit",
            "log",
        ] {
            system.write(file, "");
        }
        system.write(MODULE, "old");
        system.write("source", "new");
        system
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Whether a script has succeeded, and its output.
    fn run(&self, script: &str) -> (bool, String) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.0);
        let output = shell.env("PATH", "bin:/usr/bin:/bin").output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        (output.status.success(), said)
    }

    fn upgrade(&self) -> bool {
        self.run("./prerm upgrade; ./postinst configure 0").0
    }

    /// The contents of all modules that modprobe could find.
    fn modules(&self) -> String {
        self.run("find lib -name framewalk.ko -exec cat {} +").1
    }
}

/// One test, since a script cannot be run while another thread's child still has it open to write.
#[test]
fn upgrades() {
    a_failed_build_keeps_the_previous_module_and_fails();
    a_failed_first_build_fails_unless_the_kernel_is_unsupported();
    running_services_get_the_new_module();
}

fn a_failed_build_keeps_the_previous_module_and_fails() {
    let system = System::new();
    system.write("failure", "error: no room");
    system.write("framewalk.service", "");
    for _ in 0..2 {
        assert_eq!((system.upgrade(), &*system.modules()), (false, "old"));
    }
    assert_eq!(system.run("cat log").1, "");
    let hook = "./kernel-hook running";
    assert!(system.run(hook).0, "a kernel's upgrade would fail");

    assert!(system.run("rm failure; ./postinst configure 0").0);
    assert_eq!(system.modules(), "new");

    system.write("failure", "error: no room");
    assert!(!system.upgrade() && system.run("./prerm remove").0);
    assert_eq!(system.modules(), "");
}

fn a_failed_first_build_fails_unless_the_kernel_is_unsupported() {
    let system = System::new();
    fs::remove_file(system.path(MODULE)).unwrap();
    system.write("failure", "error: no room");
    assert!(!system.run("./postinst configure").0);
    system.write("failure", "*** framewalk: this kernel is not supported: it");
    assert!(system.run("./postinst configure").0);
}

fn running_services_get_the_new_module() {
    let system = System::new();
    assert!(system.upgrade());
    assert_eq!(system.run("cat log").1, "");
    system.write("framewalk-collect.service", "");
    assert!(system.upgrade());
    assert_eq!(
        system.run("cat log").1,
        "stop framewalk-collect.service\nrmmod\nstart framewalk-collect.service\n"
    );
}
