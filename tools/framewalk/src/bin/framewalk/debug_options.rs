// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The option that names separate debug files.

use crate::debuginfod;
use clap::Args;
use framewalk::DebugFiles;
use std::path::PathBuf;

#[derive(Args)]
pub struct DebugOptions {
    /// A separate debug file, beside those that build ids and debug links lead to
    #[arg(id = "debug-file", long, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

impl DebugOptions {
    /// Those files, the usual places, and debuginfod.
    pub fn places(self) -> framewalk::Result<DebugFiles> {
        DebugFiles::with(self.files).map(debuginfod::with_servers)
    }
}
