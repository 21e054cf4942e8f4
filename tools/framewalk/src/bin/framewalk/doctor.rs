// SPDX-License-Identifier: GPL-2.0

//! `doctor`. Its output names no host, user or path of theirs, so that it can be published.

mod chain;
mod machine;

use crate::output::{Output, Status, BAD, BOLD, GOOD};
use framewalk::{Device, Result, Text};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// Stacks are right, but something else will not work as one would expect.
    Warning,
    Failed,
}

impl State {
    fn of(self, detail: impl AsRef<str>) -> Finding {
        Finding {
            state: self,
            detail: detail.as_ref().into(),
        }
    }
}

#[derive(Serialize)]
struct Finding {
    state: State,
    detail: Text,
}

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

pub fn doctor(out: &mut Output) -> Result<Status> {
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
    let findings = chain::check(device.as_ref().ok());
    findings.into_iter().try_for_each(&mut show)?;
    Ok(match failures {
        0 => Status::OK,
        _ => Status::FAILED,
    })
}
