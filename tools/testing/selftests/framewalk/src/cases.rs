// SPDX-License-Identifier: GPL-2.0

//! The tests, in groups. Each group is a file, and a test's full name is `group.function`.

/// Lists a file's tests. Each is named after its function.
macro_rules! tests {
    ($($(#[$only:meta])* $name:ident),* $(,)?) => {
        pub const TESTS: &[super::Test] = &[$($(#[$only])* (stringify!($name), $name)),*];
    };
}

mod access;
#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "arm")]
mod armv7;
mod code;
mod collect;
mod command;
mod consumers;
mod doctor;
mod exactness;
mod formats;
mod frames;
mod harm;
mod hooks;
mod hostile;
mod ioctls;
#[cfg(not(target_arch = "arm"))]
mod jit;
mod kernel_stack;
#[cfg(not(target_arch = "arm"))]
mod languages;
mod leases;
mod limits;
mod loading;
mod machine;
mod names;
mod notes;
mod private;
#[cfg(not(target_arch = "arm"))]
mod recipes;
mod recording;
mod report;
mod runtimes;
mod settings;
mod shared;
mod storm;

pub type Test = (&'static str, fn() -> anyhow::Result<()>);

/// The tests that must stop where there is no rule, or that need the methods which reading comes
/// before.
const WITHOUT_READING: [&str; 17] = [
    "settings.methods_switch_off",
    "private.text_on_anonymous_pages",
    "private.compressed_debug_frame",
    "private.separate_debug_files",
    "private.jit_samples",
    "private.debug_files_of_all_processes",
    "formats.musl",
    "formats.method_changes_at_every_frame",
    "formats.sframe_versions",
    "formats.tasks_of_32_bits",
    "frames.bare_leaf",
    "frames.jit_stub",
    "frames.nothing_is_invented",
    "frames.tracepoint",
    "command.stats",
    "command.stats_watch",
    "limits.a_full_quota_is_not_remembered",
];

/// The groups that are about tables, where reading would make up for one that is missing or wrong.
const OF_TABLES: [&str; 6] = [
    "formats", "frames", "limits", "loading", "private", "shared",
];

/// Those of their tests whose stacks have code without rules. In the last, that is armhf's C
/// library.
const WITH_BARE_CODE: [&str; 4] = [
    "frames.code_that_has_gone_is_no_caller",
    "formats.go_is_never_worse",
    "formats.node_is_never_worse",
    "loading.exec_between_64_and_32_bits",
];

/// The module's parameters for the test with this name. Most have the defaults, as users do.
pub fn parameters(name: &str) -> &'static str {
    if WITHOUT_READING.contains(&name) {
        "code=0"
    } else {
        ""
    }
}

/// Checks that a test of tables has not passed by reading code.
pub fn check_afterwards(name: &str) -> anyhow::Result<()> {
    let is_of_tables = OF_TABLES
        .iter()
        .any(|group| name.split('.').next() == Some(group));
    // Most of 32-bit ARM's C library has no rules.
    if is_of_tables
        && !WITH_BARE_CODE.contains(&name)
        && !crate::ARM
        && (name != "frames.vdso" || crate::kernel::has("vdso_rules"))
        && std::path::Path::new("/sys/module/framewalk").exists()
    {
        let stats = framewalk::Device::open()?.stats()?;
        anyhow::ensure!(
            stats.unwound(framewalk::Method::Code) == 0,
            "code was read: {stats:?}"
        );
    }
    Ok(())
}

pub fn all() -> impl Iterator<Item = (String, fn() -> anyhow::Result<()>)> {
    let groups = [
        ("ioctls", ioctls::TESTS),
        ("settings", settings::TESTS),
        ("hooks", hooks::TESTS),
        ("private", private::TESTS),
        ("shared", shared::TESTS),
        ("loading", loading::TESTS),
        ("formats", formats::TESTS),
        ("frames", frames::TESTS),
        ("code", code::TESTS),
        #[cfg(not(target_arch = "arm"))]
        ("jit", jit::TESTS),
        ("runtimes", runtimes::TESTS),
        #[cfg(target_arch = "aarch64")]
        ("arm", arm::TESTS),
        #[cfg(target_arch = "arm")]
        ("armv7", armv7::TESTS),
        ("consumers", consumers::TESTS),
        ("exactness", exactness::TESTS),
        ("notes", notes::TESTS),
        #[cfg(not(target_arch = "arm"))]
        ("recipes", recipes::TESTS),
        ("machine", machine::TESTS),
        ("command", command::TESTS),
        ("recording", recording::TESTS),
        ("names", names::TESTS),
        #[cfg(not(target_arch = "arm"))]
        ("languages", languages::TESTS),
        ("doctor", doctor::TESTS),
        ("report", report::TESTS),
        ("collect", collect::TESTS),
        ("access", access::TESTS),
        ("harm", harm::TESTS),
        ("leases", leases::TESTS),
        ("limits", limits::TESTS),
        ("kernel_stack", kernel_stack::TESTS),
        ("hostile", hostile::TESTS),
        ("storm", storm::TESTS),
    ];
    groups.into_iter().flat_map(|(group, tests)| {
        tests
            .iter()
            .map(move |&(name, test)| (format!("{group}.{name}"), test))
    })
}
