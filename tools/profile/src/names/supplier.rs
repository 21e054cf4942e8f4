// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What naming asks of the program around it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

/// Supplies the files that are not where a process had them.
pub trait Supplier: Send + Sync {
    /// The separate debug file of `file`, which was at `path`. The file systems at `roots` are
    /// searched before ours.
    fn debug_file(&self, file: &File, path: &Path, roots: &[PathBuf]) -> Option<PathBuf>;

    /// Gets the `executable` or the `debuginfo` with a build id from elsewhere.
    fn fetch(&self, build_id: &[u8], kind: &str) -> Option<PathBuf>;

    /// The vDSO of this process.
    fn vdso(&self) -> Option<Vec<u8>>;
}
