// SPDX-License-Identifier: GPL-2.0

//! Code that has neither rules nor frame pointers, and is unwound by reading it.

use crate::{
    chain::SIGNAL,
    kernel,
    subject::{check, nested, path, variant, Subject, CHAIN},
    walks::{traced, uses},
};
use anyhow::Result;
use framewalk::{Device, End, Method};
use framewalk_testing::{module, shell};

tests![
    a_chain,
    hard_frames,
    assembly,
    #[cfg(target_arch = "x86_64")]
    musl,
    #[cfg(target_arch = "x86_64")]
    a_trace_in_its_interpreters_frame,
    #[cfg(target_arch = "x86_64")]
    one_function_at_two_widths,
    replaced_code_gets_its_own_rule,
    copied_text_needs_no_registering,
    it_switches_off,
    the_tools_know_of_it,
];

fn a_chain() -> Result<()> {
    for subject in ["chain-bare", "chain-bare-clang", "chain-bare-32"] {
        uses(Method::Code, 4 * kernel::mode_count(), || {
            check(subject, &[CHAIN; 2])
        })?;
    }
    let stats = Device::open()?.stats()?;
    assert_eq!(stats.ended(End::Complete), stats.all_walks());
    Ok(())
}

fn hard_frames() -> Result<()> {
    let expected = [
        "leaf with_alloca realigned …",
        "leaf megabytes …",
        "never_returns ends_in_call jumps …",
        "leaf jumps …",
        "compare libc through_libc …",
        &nested(SIGNAL, SIGNAL),
    ];
    let cases = "realigned megabytes jumps through_libc nested_signals";
    check(&format!("frames-bare {cases}"), &expected)
}

/// Without the method, the last two stop short.
fn assembly() -> Result<()> {
    check(
        "assembly bare no_evidence unsupported",
        &[
            "bare_leaf bare …",
            "bare_frame no_evidence …",
            "leaf irreducible unsupported …",
        ],
    )
}

#[cfg(target_arch = "x86_64")]
fn musl() -> Result<()> {
    check("chain-musl", &[CHAIN; 2])?;
    check("frames-musl nested_signals", &[&nested("libc", "libc")])
}

/// As in LuaJIT.
#[cfg(target_arch = "x86_64")]
fn a_trace_in_its_interpreters_frame() -> Result<()> {
    let expected = [
        "trace grows_frame …",
        "leaf trace grows_frame …",
        "leaf interpreter grows_frame …",
    ];
    check("runtimes grows_frame", &expected)
}

/// What a walk remembers of the one must not serve the other.
#[cfg(target_arch = "x86_64")]
fn one_function_at_two_widths() -> Result<()> {
    let (wide, narrow) = ("leaf64 either wide _start", "leaf32 either narrow start32");
    check("widths", &[wide, wide, narrow, narrow, wide])
}

fn replaced_code_gets_its_own_rule() -> Result<()> {
    for (case, code) in [
        ("writable", "[anonymous]"),
        ("protected", "[anonymous]"),
        ("aliased", "memfd:jit (deleted)"),
        ("own_text", "patched"),
        ("own_writable_text", "patched"),
    ] {
        let expected = format!("leaf {code} run {case} …");
        uses(Method::Code, 4, || {
            check(&format!("rewrites {case}"), &[expected.as_str(); 4])
        })?;
    }
    Ok(())
}

fn copied_text_needs_no_registering() -> Result<()> {
    let mut subject = Subject::start("loader first call huge_text call")?;
    let on_file = subject.sample()?.user;
    uses(Method::Code, 1, || {
        assert_eq!(subject.sample()?.user, on_file);
        Ok(())
    })
}

/// The variant is built without it.
fn it_switches_off() -> Result<()> {
    let is_on = || -> Result<_> {
        let is_whole = Subject::start("chain-bare")?
            .next()?
            .contains("middle outer");
        let device = Device::open()?;
        Ok([
            is_whole,
            device.stats()?.unwound(Method::Code) != 0,
            device.info()?.methods.contains(&"code"),
        ])
    };
    assert_eq!(is_on()?, [true; 3]);
    module::reload("code=0")?;
    assert_eq!(is_on()?, [false; 3]);
    module::load_file(&variant()?, "code=1")?;
    assert_eq!(is_on()?, [false; 3]);
    Ok(())
}

fn the_tools_know_of_it() -> Result<()> {
    let (_, trace) = traced("chain-bare")?;
    let usual = char::from(Method::from(crate::USUAL).letter());
    assert!(
        trace.contains("end=complete frames=6 methods=ccc")
            && trace.contains(&format!("{usual}{usual} ip=")),
        "{trace}"
    );

    let subject = path("chain-bare");
    let stats = shell(&format!(
        "framewalk stats --json -- {} 200 </dev/null",
        subject.display()
    ))?;
    let stats: serde_json::Value = serde_json::from_str(&stats)?;
    assert!(stats["frames"]["code"].as_u64() > Some(0), "{stats}");
    Ok(())
}
