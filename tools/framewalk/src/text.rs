// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Showing names that anybody can have chosen.

use serde::{Serialize, Serializer};
use std::{ffi::OsStr, fmt, os::unix::ffi::OsStrExt, path::Path};

/// A path or a name. On a terminal, control characters and bytes that are not UTF-8 are escaped.
/// In JSON the former are kept, and the latter become U+FFFD.
///
/// ```
/// assert_eq!(framewalk::Text::from(&b"a\n\xff"[..]).to_string(), r"a\n\xff");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(Vec<u8>);

impl Text {
    /// The text as a path.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for Text {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c.is_control() {
                    shown.extend(c.escape_default());
                } else {
                    shown.push(c);
                }
            }
            shown += &chunk.invalid().escape_ascii().to_string();
        }
        f.pad(&shown)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(&self.0))
    }
}
