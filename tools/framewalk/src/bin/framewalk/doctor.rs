// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `doctor`. Its output names no host, user or path of theirs, so that it can be published.

mod chain;
mod cores;
mod finding;
mod full;
mod machine;
mod spinner;

use crate::output::{Output, Status, BAD, BOLD, GOOD};
use finding::{Finding, State};
use framewalk::{Device, Process, Result};
use serde::Serialize;
use spinner::Spinner;

#[derive(Serialize)]
struct Line<'a> {
    check: &'a str,
    #[serde(flatten)]
    finding: &'a Finding,
}

fn module(device: &Result<Device>) -> Vec<(&'static str, Finding)> {
    let info = match device.as_ref().map(Device::info) {
        Ok(Ok(info)) => info,
        Ok(Err(error)) => return vec![("module", State::Failed.of(error.to_string()))],
        Err(error) => return vec![("module", State::Failed.of(error.to_string()))],
    };
    let loaded = State::Ok.of(format!(
        "loaded on a {} kernel, ABI {}; unwinds {} by {}",
        if info.stock { "stock" } else { "patched" },
        info.abi_version,
        info.machines.join(", "),
        info.methods.join(", ")
    ));
    let lacks = info.lacks.iter();
    let lacks = lacks.map(|lack| (lack.name, State::Warning.of(lack.effect)));
    [("module", loaded)].into_iter().chain(lacks).collect()
}

pub fn doctor(is_full: bool, out: &mut Output) -> Result<Status> {
    let mut failures = 0;
    let mut show = |(check, finding): (&str, Finding)| {
        let (style, word) = match finding.state {
            State::Ok => (GOOD, "ok"),
            State::Warning => (BOLD, "warning"),
            State::Failed => (BAD, "FAILED"),
        };
        failures += usize::from(finding.state == State::Failed);
        let finding = &finding;
        out.item(&Line { check, finding }, || {
            format!("{style}{word:8}{style:#}{check:27} {}", finding.detail)
        })
    };

    show(("framewalk", State::Ok.of(env!("CARGO_PKG_VERSION"))))?;
    show(("system", machine::system()))?;
    let device = Device::load();
    module(&device).into_iter().try_for_each(&mut show)?;
    show(("signing", machine::signing()))?;
    show(("perf", machine::perf()))?;
    machine::sysctls().try_for_each(&mut show)?;
    let attach = |device: &Device| device.attach_while_open(Some(&Process::current()));
    if let Ok(Err(error)) = device.as_ref().map(attach) {
        show(("chain", State::Failed.of(error.to_string())))?;
    } else {
        Spinner::with(chain::check)
            .into_iter()
            .try_for_each(&mut show)?;
        for (check, finding) in is_full
            .then(|| Spinner::with(full::check))
            .unwrap_or_default()
        {
            show((&check, finding))?;
        }
    }
    Ok(match failures {
        0 => Status::OK,
        _ => Status::FAILED,
    })
}
