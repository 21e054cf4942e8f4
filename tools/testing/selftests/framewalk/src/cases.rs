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
mod jit;
mod kernel_stack;
mod leases;
mod limits;
mod loading;
mod machine;
mod names;
mod notes;
mod private;
mod recording;
mod report;
mod runtimes;
mod settings;
mod shared;
mod storm;

pub type Test = (&'static str, fn() -> anyhow::Result<()>);

/// The groups in which the module reads code, as it does by default. In the others that would make
/// up for a table that is missing or wrong, and hide the fault.
const READING_CODE: [&str; 15] = [
    "jit",
    "machine",
    "names",
    "notes",
    "recording",
    "code",
    "runtimes",
    "arm",
    "armv7",
    "consumers",
    "doctor",
    "exactness",
    "kernel_stack",
    "hostile",
    "storm",
];

/// The other tests in which it does so on 32-bit ARM, where most of the C library has no rules.
const READING_LIBC: [&str; 5] = [
    "shared.first_sample_of_brief_programs",
    "formats.rust",
    "frames.through_libc",
    "frames.lazy_binding",
    "frames.vdso",
];

/// The module's parameters for the test with this name.
pub fn parameters(name: &str) -> &'static str {
    match name.split_once('.') {
        Some((group, _)) if READING_CODE.contains(&group) => "",
        _ if crate::ARM && READING_LIBC.contains(&name) => "",
        _ => "code=0",
    }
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
        ("jit", jit::TESTS),
        ("runtimes", runtimes::TESTS),
        #[cfg(target_arch = "aarch64")]
        ("arm", arm::TESTS),
        #[cfg(target_arch = "arm")]
        ("armv7", armv7::TESTS),
        ("consumers", consumers::TESTS),
        ("exactness", exactness::TESTS),
        ("notes", notes::TESTS),
        ("machine", machine::TESTS),
        ("command", command::TESTS),
        ("recording", recording::TESTS),
        ("names", names::TESTS),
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
