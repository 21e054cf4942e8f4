// SPDX-License-Identifier: GPL-2.0

//! Counting the module's tables.

use anyhow::Result;
use framewalk::Device;

/// The number of shared tables of the files whose paths end in `name`.
pub fn tables_of(name: &str) -> Result<usize> {
    let tables = Device::open()?.shared_tables()?;
    Ok(tables
        .iter()
        .filter(|table| table.error.is_none() && table.path.to_string().ends_with(name))
        .count())
}

/// Waits for RCU to free tables, and checks that `count` are left.
pub fn assert_tables(count: u64) -> Result<()> {
    let device = Device::open()?;
    for _ in 0..500 {
        if device.stats()?.tables == count {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    anyhow::bail!(
        "{} tables, not {count}: {:?}",
        device.stats()?.tables,
        device.shared_tables()?
    )
}
