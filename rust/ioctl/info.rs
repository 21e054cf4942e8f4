// SPDX-License-Identifier: GPL-2.0

//! `GET_INFO` and `GET_STATS`. They are not inlined, which keeps their structs off the stack of
//! `ATTACH`.

use super::{sections, sized::write_grown};
use crate::{
    state::ModuleState,
    sys::{
        port,
        uapi::{self, framewalk_info, framewalk_stats},
    },
    unwind::{limits, Machine, Method},
};
use core::{mem::offset_of, sync::atomic::Ordering::Relaxed};
use kernel::prelude::*;

#[inline(never)]
pub(crate) fn write_info(state: &ModuleState, at: UserPtr, size: usize) -> Result {
    let settings = &state.settings;
    let used = Method::ALL
        .into_iter()
        .filter(|&method| settings.uses(method));
    let info = framewalk_info {
        abi_version: uapi::FRAMEWALK_ABI_VERSION,
        flags: if state.machine.holds() {
            uapi::FRAMEWALK_ALL
        } else {
            0
        },
        methods: used.fold(0, |set, method| set | (1 << method as u32)),
        order: [0, 1, 2, 3].map(|i| {
            settings
                .formats
                .get(i)
                .map_or(u8::MAX, |&format| format as u8)
        }),
        machines: sections::MACHINES.map(|machine| machine.map_or(0, Machine::elf_number)),
        max_nesting: limits::NESTING as u32,
        max_rows: limits::ROWS as u32,
        max_rules: limits::RULES as u32,
        max_section_bytes: settings.max_section_bytes,
        max_code_bytes: limits::CODE_SPAN,
        base_work: limits::BASE_WORK,
        work_per_byte: limits::WORK_PER_BYTE,
        max_process_bytes: settings.max_process_bytes as u64,
        max_user_bytes: settings.max_user_bytes as u64,
        max_total_bytes: settings.max_total_bytes as u64,
        kernel: port::kernel_flags() | state.vdsos.kernel_flags(),
        max_wait_ms: settings.max_wait_ms as u32,
    };
    write_grown(at, size, &info, offset_of!(framewalk_info, kernel))
}

#[inline(never)]
pub(crate) fn write_stats(state: &ModuleState, at: UserPtr, size: usize) -> Result {
    let mut stats = framewalk_stats {
        builds: state.files.builds.load(Relaxed),
        failed_builds: state.files.failed_builds.load(Relaxed),
        tables: state.files.quota.total.tables.load(Relaxed) as u64,
        table_bytes: state.files.quota.total.table_bytes.load(Relaxed) as u64,
        peak_bytes: state.files.quota.total.peak_bytes.load(Relaxed) as u64,
        ..Default::default()
    };
    for counters in state.cpus.counters() {
        let walks = stats.walks.iter_mut().zip(&counters.walks);
        for (sum, counter) in Iterator::chain(walks, stats.frames.iter_mut().zip(&counters.frames))
        {
            *sum = sum.wrapping_add(counter.get());
        }
    }
    write_grown(at, size, &stats, offset_of!(framewalk_stats, peak_bytes))
}
