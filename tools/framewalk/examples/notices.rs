// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Prints the licences and notices of the crates that are linked into the command, which must go
//! with its binary. Fails if the binary could not be passed on.

use serde_json::Value;
use spdx::{Expression, ParseMode};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// The licences that can be met together in one binary. The GPL is not among them, since it does
/// not admit Apache-2.0 or the CDDL.
const COMPATIBLE: [&str; 10] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CDDL-1.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];
const TARGETS: [&str; 3] = [
    "x86_64-unknown-linux-gnu",
    "aarch64-unknown-linux-gnu",
    "armv7-unknown-linux-gnueabihf",
];
const PREFACE: &str = "\
The framewalk command is linked with Rust's standard library (Copyright The Rust Project
Contributors; MIT OR Apache-2.0) and with the crates below. None has been changed. The source of
each, in that version, is in the repository that is named, and `cargo vendor` fetches all of them.

In framewalk's packages it is also linked statically with Debian 13's GNU C Library (Copyright the
Free Software Foundation and others; LGPL-2.1-or-later), which `apt-get source glibc` fetches.
`cargo build` in framewalk's source links it with another.
";

/// Whether one of the choices in an SPDX expression has only compatible licences.
pub fn is_compatible(licence: &str) -> bool {
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression
            .evaluate(|term| (term.license.id()).is_some_and(|id| COMPATIBLE.contains(&id.name)))
    })
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn metadata() -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--locked", "--format-version=1"]);
    cargo.args(TARGETS.map(|target| format!("--filter-platform={target}")));
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output();
    let output = output.expect("cargo cannot be run");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    serde_json::from_slice(&output.stdout).expect("cargo has printed no JSON")
}

/// The command's package, and all that it depends on when it runs.
fn linked_packages(metadata: &Value) -> Vec<&Value> {
    let mut ids = BTreeSet::new();
    let mut unvisited = vec![&metadata["resolve"]["root"]];
    while let Some(id) = unvisited.pop() {
        if ids.insert(text(id)) {
            let node = items(&metadata["resolve"]["nodes"]).filter(|node| node["id"] == *id);
            let is_linked = |dep: &&Value| items(&dep["dep_kinds"]).any(|it| it["kind"].is_null());
            let deps = node.flat_map(|node| items(&node["deps"]));
            unvisited.extend(deps.filter(is_linked).map(|dep| &dep["pkg"]));
        }
    }
    let packages = items(&metadata["packages"]);
    packages
        .filter(|it| ids.contains(text(&it["id"])))
        .collect()
}

/// The licence files in a crate, with those of the C libraries that it bundles.
fn licence_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().to_uppercase();
        let starts = ["LICENSE", "LICENCE", "NOTICE", "COPYRIGHT", "UNLICENSE"];
        if entry.path().is_dir() {
            files.extend(licence_files(&entry.path()));
        } else if starts.iter().any(|start| name.starts_with(start)) {
            files.push(entry.path());
        }
    }
    files.sort();
    files
}

/// The notices, or the crates whose licences do not fit.
pub fn notices() -> Result<String, Vec<String>> {
    let (metadata, mut notices) = (metadata(), PREFACE.to_owned());
    let (mut misfits, mut holders) = (Vec::new(), BTreeMap::<String, BTreeSet<_>>::new());
    for package in linked_packages(&metadata) {
        let [name, version, licence, repository, manifest] =
            ["name", "version", "license", "repository", "manifest_path"]
                .map(|key| text(&package[key]));
        if !is_compatible(licence) {
            misfits.push(format!("{name}: {licence}"));
        }
        let is_ours = package["source"].is_null();
        if is_ours {
            continue;
        }
        notices += &format!("\n{name} {version}: {licence}\n    {repository}\n");
        let files = licence_files(&Path::new(manifest).with_file_name(""));
        if files.is_empty() {
            let authors: Vec<_> = items(&package["authors"]).map(text).collect();
            notices += &format!("    By {}; it has no licence file.\n", authors.join(", "));
        }
        for file in files {
            let bytes = fs::read(file).expect("a licence file cannot be read");
            let words = String::from_utf8_lossy(&bytes).trim_end().to_owned();
            holders.entry(words).or_default().insert(name);
        }
    }
    for (words, names) in holders {
        notices += &format!(
            "\n==== {} ====\n\n{words}\n",
            Vec::from_iter(names).join(", ")
        );
    }
    misfits.is_empty().then_some(notices).ok_or(misfits)
}

fn main() -> Result<(), Vec<String>> {
    notices().map(|notices| print!("{notices}"))
}
