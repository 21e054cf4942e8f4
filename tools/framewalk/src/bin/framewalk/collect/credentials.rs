// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The file of `--credentials`.

use base64::{engine::general_purpose::STANDARD, Engine};
use framewalk::Text;
use std::{fs::File, io::Read, path::Path};
use ureq::http::HeaderValue;

const MAX_SIZE: u64 = 16 << 10;

/// The `Authorization` for what a file has: `USER:PASSWORD`, or else a token.
pub fn authorization(path: &Path) -> Result<HeaderValue, String> {
    let (mut text, shown) = (String::new(), Text::from(path));
    let read = File::open(path).and_then(|it| it.take(MAX_SIZE + 1).read_to_string(&mut text));
    let length = read.map_err(|error| format!("{shown}: {error}"))?;
    let line = text.trim_start_matches('\u{feff}').trim();
    let is_sound =
        !line.is_empty() && !line.contains(char::is_control) && length as u64 <= MAX_SIZE;
    let value = match line.contains(':') {
        true => Some(format!("Basic {}", STANDARD.encode(line))),
        false => line
            .bytes()
            .all(|it| it.is_ascii_graphic())
            .then(|| format!("Bearer {line}")),
    };
    let value = value
        .filter(|_| is_sound)
        .and_then(|it| HeaderValue::try_from(it).ok());
    value.ok_or(format!(
        "{shown} must have one line, with USER:PASSWORD or a token"
    ))
}
