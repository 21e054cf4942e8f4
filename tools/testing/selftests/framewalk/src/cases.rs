// SPDX-License-Identifier: GPL-2.0

//! The tests, by subject.

/// Lists a file's tests. Each is named after its function.
macro_rules! tests {
    ($($(#[$only:meta])* $name:ident),* $(,)?) => {
        pub const TESTS: &[super::Test] = &[$($(#[$only])* (stringify!($name), $name)),*];
    };
}

mod access;
#[cfg(target_arch = "aarch64")]
mod arm;
mod command;
mod consumers;
mod exactness;
mod formats;
mod frames;
mod harm;
mod hooks;
mod hostile;
mod ioctls;
mod kernel_stack;
mod leases;
mod limits;
mod loading;
mod private;
mod runtimes;
mod settings;
mod shared;
mod storm;

pub type Test = (&'static str, fn() -> anyhow::Result<()>);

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
        ("runtimes", runtimes::TESTS),
        #[cfg(target_arch = "aarch64")]
        ("arm", arm::TESTS),
        ("consumers", consumers::TESTS),
        ("exactness", exactness::TESTS),
        ("command", command::TESTS),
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
