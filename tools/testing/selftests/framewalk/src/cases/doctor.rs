// SPDX-License-Identifier: GPL-2.0

//! `framewalk doctor`.

use crate::{kernel, note, script::outcome, user::AS_NOBODY, ARM64};
use anyhow::Result;
use framewalk::{Device, Process};
use framewalk_testing::module;
use serde_json::Value;
use std::collections::BTreeMap;

tests![
    a_sound_machine,
    short_stacks,
    full,
    an_ordinary_user,
    warnings
];

/// The exit status, and each check's state and detail.
fn findings(prefix: &str) -> Result<(i32, BTreeMap<String, String>)> {
    findings_of(&format!("{prefix} framewalk doctor --json"))
}

fn findings_of(script: &str) -> Result<(i32, BTreeMap<String, String>)> {
    let (status, output) = outcome(script)?;
    let finding = |line| {
        let line: Value = serde_json::from_str(line)?;
        let [check, state, detail] =
            ["check", "state", "detail"].map(|key| line[key].as_str().unwrap());
        Ok((check.into(), format!("{state}: {detail}")))
    };
    Ok((status, output.lines().map(finding).collect::<Result<_>>()?))
}

fn assert_starts(found: &BTreeMap<String, String>, expected: &[(&str, &str)]) {
    for (check, start) in expected {
        assert!(found[*check].starts_with(start), "{check}: {found:#?}");
    }
}

fn a_sound_machine() -> Result<()> {
    module::unload_when_idle()?;
    let (status, found) = findings("")?;
    assert_eq!(status, 0, "{found:#?}");
    let module = format!("ok: loaded on a {} kernel", kernel::kind());
    assert_starts(
        &found,
        &[
            ("module", &module),
            ("signing", "ok: not required"),
            ("perf", "ok: perf version "),
            ("perf_event_max_stack", "ok: 1024"),
            ("chain", "ok: "),
        ],
    );
    // Of the emulated processors, only this one has counters.
    if ARM64 {
        assert_starts(&found, &[("counter", "ok: the processor's cycles")]);
    }
    assert_eq!(found.contains_key("deferred"), !kernel::has("deferred"));
    let device = Device::open()?;
    let is_attached = |process: Process| device.tables(&process).is_ok_and(|it| it.attached);
    assert!(!device.info()?.all_attached && !Process::all()?.any(is_attached));

    let (_, text) = outcome("framewalk doctor")?;
    assert!(
        text.lines().count() == found.len() && text.contains("\nok      chain  "),
        "{text}"
    );
    note(text);
    Ok(())
}

fn short_stacks() -> Result<()> {
    module::reload("unwinder=frame_pointer code=0")?;
    let (status, found) = findings("")?;
    assert_eq!(status, 1);
    assert_starts(&found, &[("module", "ok: "), ("chain", "failed: 0 of ")]);
    Ok(())
}

fn full() -> Result<()> {
    let script = "framewalk doctor --full --json";
    let (status, found) = findings_of(script)?;
    note(format!(
        "{:#?}",
        Vec::from_iter(found.iter().filter(|it| it.0.starts_with("cpu")))
    ));
    assert_eq!(status, 0, "{found:#?}");
    assert_starts(&found, &[("cpu 0 timer", "ok: 100.0% right")]);
    if ARM64 {
        assert_starts(
            &found,
            &[("cpu 0 cycles", "ok: "), ("cpu 0 system calls", "ok: ")],
        );
    }

    module::reload("unwinder=frame_pointer code=0")?;
    let (status, found) = findings_of(script)?;
    assert_eq!(status, 1);
    assert_starts(&found, &[("cpu 0 timer", "failed: 0.0% right")]);
    Ok(())
}

fn an_ordinary_user() -> Result<()> {
    let (status, found) = findings(AS_NOBODY)?;
    assert_eq!(status, 1);
    assert_starts(&found, &[("module", "failed: no permission to open")]);

    module::unload_when_idle()?;
    let (_, found) = findings(AS_NOBODY)?;
    let cure = "failed: the framewalk module is not loaded; run `modprobe framewalk` as root";
    assert_starts(&found, &[("module", cure), ("chain", "failed: ")]);
    Ok(())
}

fn warnings() -> Result<()> {
    let (status, found) = findings(
        "cd /proc/sys/kernel; trap \"echo $(<kptr_restrict) >kptr_restrict\" EXIT
        echo 2 >kptr_restrict; PATH=$(dirname $(command -v framewalk))",
    )?;
    assert_eq!(status, 0, "{found:#?}");
    assert_starts(
        &found,
        &[("perf", "warning: "), ("kptr_restrict", "warning: 2; ")],
    );
    Ok(())
}
