// SPDX-License-Identifier: GPL-2.0

//! Copies of a program, its libraries and its loader, with their unwind sections zeroed.

use crate::output;
use anyhow::{Context, Result};
use object::{Object, ObjectSection};
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const SECTIONS: [&str; 6] = [
    ".eh_frame",
    ".eh_frame_hdr",
    ".sframe",
    ".debug_frame",
    ".ARM.exidx",
    ".ARM.extab",
];

/// Copies `file` into `directory`, unless it is there already.
fn copy(file: &Path, directory: &Path) -> Result<PathBuf> {
    let copy = directory.join(file.file_name().context("no file name")?);
    if copy.exists() {
        return Ok(copy);
    }
    let mut bytes = fs::read(file).with_context(|| file.display().to_string())?;
    let parsed = object::File::parse(&*bytes)?;
    let range = |name| parsed.section_by_name(name)?.file_range();
    for (offset, size) in SECTIONS.map(range).into_iter().flatten() {
        bytes[offset as usize..][..size as usize].fill(0);
    }
    fs::write(&copy, bytes)?;
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o755))?;
    Ok(copy)
}

/// Makes the copies for `command` in `directory`, and returns the command that runs them.
pub fn blanked(command: &Command, directory: &Path) -> Result<Command> {
    let paths = std::env::var_os("PATH").context("no PATH")?;
    let program = std::env::split_paths(&paths)
        .map(|path| path.join(command.get_program()))
        .find(|path| path.is_file())
        .with_context(|| format!("{command:?} is not there"))?;

    // Each line is `name => path (address)`, but the loader's has only the path.
    let list = output(Command::new(&program).env("LD_TRACE_LOADED_OBJECTS", "1"))?;
    let mut loader = None;
    for line in list.lines() {
        if let Some(path) = line.split_whitespace().find(|word| word.starts_with('/')) {
            let copy = copy(path.as_ref(), directory)?;
            if path.contains("/ld-linux") {
                loader = Some(copy);
            }
        }
    }

    let mut blanked = Command::new(loader.context("it has no loader")?);
    blanked.arg("--library-path").arg(directory);
    // Python finds its modules from there.
    blanked.arg("--argv0").arg(&program);
    blanked.arg(copy(&program, directory)?);
    blanked.args(command.get_args()).stderr(Stdio::null());
    let set = command.get_envs();
    blanked.envs(set.filter_map(|(name, value)| Some((name, value?))));
    Ok(blanked)
}
