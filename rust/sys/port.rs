// SPDX-License-Identifier: GPL-2.0

//! What the module needs from a kernel, with the series or without.

#[cfg(not(FRAMEWALK_STOCK))]
mod series;
#[cfg(FRAMEWALK_STOCK)]
mod stock;

#[cfg(not(FRAMEWALK_STOCK))]
use series as chosen;
#[cfg(FRAMEWALK_STOCK)]
use stock as chosen;

// To be asked for stacks, and told of new code, fork, exec and the end of an mm or inode.
pub(super) use chosen::Hooks;
// Another process's mm, if ptrace would be allowed.
pub(super) use chosen::get_target;
// The device node.
pub(super) use chosen::Node;
// The `FRAMEWALK_KERNEL_*` flags that describe this kernel.
pub(crate) use chosen::kernel_flags;
