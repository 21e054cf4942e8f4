// SPDX-License-Identifier: GPL-2.0

//! The rules that are read from real code, against its CFI.
//!
//! With `READING_LOG` set, each instruction at which they do not agree is printed.

#[path = "reading/census.rs"]
mod census;
#[path = "reading/facts.rs"]
mod facts;
#[path = "reading/image.rs"]
mod image;

use anyhow::Result;
use census::{Census, Way};
use facts::Outcome;
use framewalk_testing::{figure::cell, shell};
use framewalk_unwind::Machine;

/// The bounds for each instruction set, in per cent of its instructions.
const LEAST_AGREEING: f64 = 95.0;
const MOST_DIFFERING: f64 = 0.2;

/// The installed files, with those of the arm64 guest, that also meet `condition` of `find`.
fn installed(condition: &str) -> Result<Vec<String>> {
    let files = shell(&format!(
        r#"find /usr $(compgen -d "$FRAMEWALK_CACHE/roots/arm64/usr") -type f \
            \( -perm -100 -o -name '*.so*' \) {condition} | sort"#
    ))?;
    Ok(files.lines().map(String::from).collect())
}

/// Few installed files for 32-bit ARM have exact CFI, and those are all Thumb. So the subjects are
/// built for both states, by GCC, since clang leaves epilogues out of its CFI there.
fn add_subjects(census: &mut Census, levels: &[&str]) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let output = directory.path().join("subjects.so").display().to_string();
    let sources = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../selftests/framewalk/subjects"
    );
    for state in ["-marm", "-mthumb"] {
        for level in levels {
            shell(&format!(
                "cd {sources}; arm-linux-gnueabihf-gcc {state} {level} -g1 -w -D_GNU_SOURCE -shared \
                 -fPIC -Wl,-z,muldefs -I../../../../../include/uapi -o {output} \
                 chain.c frames.c loader.c timed.c"
            ))?;
            census.add(&output, |_| 1)?;
        }
    }
    Ok(())
}

fn check(census: &Census) {
    census.print();
    let misses = |set: &&str| {
        let tally = &census.tallies[&(*set, Way::Stopped)];
        let cell = |column| cell("reading", set, column);
        let [agree, differ] = [Outcome::Agree, Outcome::Differ].map(|it| tally.percent(it));
        cell("Instructions").is(tally.total() as f64);
        cell("Agree").at_least(agree, LEAST_AGREEING);
        cell("Differ").at_most(differ, MOST_DIFFERING);
        tally.total() < 1000 || agree < LEAST_AGREEING || differ > MOST_DIFFERING
    };
    let sets = ["x86-64", "i386", "arm64", "arm", "thumb"];
    assert_eq!(sets.into_iter().filter(misses).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_sample_of_the_smaller_files() -> Result<()> {
    let mut census = Census::new();
    for path in installed("-size -10M")? {
        // The cross compilers' files are few enough to take them all.
        let is_rare = [
            "/lib32/",
            "/i686-linux-gnu/lib/",
            "/aarch64-linux-gnu/lib/",
            "/arm-linux-gnueabihf/lib/",
        ]
        .iter()
        .any(|part| path.contains(part));
        if is_rare || path.bytes().map(u32::from).sum::<u32>() % 3 == 0 {
            census.add(&path, |machine| match machine {
                Machine::X86_64 => 512,
                Machine::Arm64 => 256,
                Machine::X86 => 64,
                Machine::Arm => 16,
            })?;
        }
    }
    add_subjects(&mut census, &["-O2"])?;
    check(&census);
    Ok(())
}

/// `READING_FILES` chooses other files, and `READING_STEP` one in so many instructions, not 256.
#[test]
#[ignore = "long"]
fn all_files() -> Result<()> {
    let mut census = Census::new();
    let step = std::env::var("READING_STEP").map_or(Ok(256), |step| step.parse())?;
    if let Ok(files) = std::env::var("READING_FILES") {
        for path in files.split_whitespace() {
            census.add(path, |_| step)?;
        }
        census.print();
        return Ok(());
    }
    // Thumb's frame pointer is the register that a probe needs.
    let levels = ["-O0 -fomit-frame-pointer", "-O2", "-Os", "-O3"];
    add_subjects(&mut census, &levels)?;
    for path in installed("")? {
        census.add(&path, |machine| match machine {
            Machine::Arm => 1,
            Machine::X86 => step.div_ceil(32),
            _ => step,
        })?;
    }
    check(&census);
    Ok(())
}
