// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lists of CPUs, as sysfs has them.

use framewalk::{Error, Result};
use std::fs;

const ONLINE: &str = "/sys/devices/system/cpu/online";

/// The CPUs in a list such as `0-3,8`.
pub fn parse(list: &str) -> Vec<i32> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

pub fn online() -> Result<Vec<i32>> {
    Ok(parse(
        &fs::read_to_string(ONLINE).map_err(Error::on(ONLINE))?,
    ))
}
