// SPDX-License-Identifier: GPL-2.0

//! What the running kernel can do, by the rows of the manual's table of kernels.

use crate::{Skip, ARM, ARM64, X86};
use anyhow::Result;
use framewalk::{
    perf_event::{self, Attr},
    Device, Info,
};
use framewalk_testing::perf::Mode;
use std::{
    fs,
    io::{self, ErrorKind::ResourceBusy},
    sync::LazyLock,
};

pub const FTRACE_ENABLED: &str = "/proc/sys/kernel/ftrace_enabled";
pub const NUMA_BALANCING: &str = "/proc/sys/kernel/numa_balancing";
pub const PM_TEST: &str = "/sys/power/pm_test";
pub const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

/// A file of the kernel's that has another value until this is dropped.
pub struct Setting(String, String);

impl Setting {
    pub fn new(path: &str, value: &str) -> Result<Self> {
        let before = fs::read_to_string(path)?;
        fs::write(path, value)?;
        Ok(Self(path.into(), before))
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.0, &self.1).unwrap();
    }
}

/// Turns NUMA balancing on, with scans that come ten times as early and as often as usual.
pub fn eager_numa_balancing() -> Result<[Setting; 3]> {
    let tuned = |name| {
        // Linux 5.13 moved them.
        let set = |path: String| Setting::new(&path, "100");
        set(format!("/sys/kernel/debug/sched/numa_balancing/{name}"))
            .or_else(|_| set(format!("{NUMA_BALANCING}_{name}")))
    };
    Ok([
        tuned("scan_delay_ms")?,
        tuned("scan_period_min_ms")?,
        Setting::new(NUMA_BALANCING, "1")?,
    ])
}

/// What the module says of it, with its default parameters.
pub static KERNEL: LazyLock<Info> = LazyLock::new(|| Device::open().unwrap().info().unwrap());

/// As `framewalk status` names it.
pub fn kind() -> &'static str {
    if KERNEL.stock {
        "stock"
    } else {
        "patched"
    }
}

/// Whether it has what `row` names. Any row that is not listed here is one that the module reports
/// if the kernel lacks it, such as `deferred`.
pub fn has(row: &str) -> bool {
    let contains = |file, text| fs::read_to_string(file).is_ok_and(|all| all.contains(text));
    match row {
        "ftrace_hooks" => KERNEL.stock,
        // Whether the module's hooks are in the way is for the test to find out.
        "ftrace_switch" => Setting::new(FTRACE_ENABLED, "0").map_or_else(
            |error| error.downcast_ref().map(io::Error::kind) == Some(ResourceBusy),
            |_| true,
        ),
        "yama" => fs::exists("/proc/sys/kernel/yama").unwrap(),
        "fanotify" => contains("/proc/kallsyms", " fanotify_handle_event"),
        "late_samples" => !KERNEL.stock && has("deferred"),
        "numa_balancing" => fs::exists(NUMA_BALANCING).unwrap(),
        "hotplug" => fs::exists(SECOND_CPU).unwrap(),
        "suspend" => fs::exists(PM_TEST).unwrap(),
        "dev_mem" => X86 && fs::exists("/dev/mem").unwrap(),
        "i386" => X86,
        "sframe" | "single_step" | "go_records" => !ARM,
        "failslab" => fs::exists("/sys/kernel/debug/failslab").unwrap(),
        // Debian's arm64 kernel is built without pseudo-NMIs.
        "nmi" => X86 || (ARM64 && !KERNEL.stock),
        // The field came when the tracepoint moved to before the task lets go of its memory.
        "exit_tracepoint" => contains(
            "/sys/kernel/tracing/events/sched/sched_process_exit/format",
            "group_dead",
        ),
        "build_id_records" => {
            const BUILD_ID: u64 = 1 << 34;
            let (kind, config) = (perf_event::TYPE_SOFTWARE, perf_event::SW_DUMMY);
            Attr {
                kind,
                config,
                flags: BUILD_ID,
                ..Attr::default()
            }
            .open(0, -1)
            .is_ok()
        }
        "exec_tracepoint" => {
            fs::exists("/sys/kernel/tracing/events/sched/sched_prepare_exec").unwrap()
        }
        "ftrace_stacks" => !ARM64 || contains("/proc/kallsyms", " stack_trace_save_user\n"),
        _ => !KERNEL.lacks.iter().any(|lack| lack.name == row),
    }
}

/// Skips the test unless the kernel has what `row` names.
pub fn require(row: &'static str) -> Result<()> {
    has(row).then_some(()).ok_or(Skip(row).into())
}

/// Those of perf's two modes that it has.
pub fn modes() -> impl Iterator<Item = Mode> {
    let deferred = has("deferred").then_some(Mode::Deferred);
    [Mode::Immediate].into_iter().chain(deferred)
}

pub fn mode_count() -> u64 {
    modes().count() as u64
}
