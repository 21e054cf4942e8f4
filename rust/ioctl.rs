// SPDX-License-Identifier: GPL-2.0

//! `/dev/framewalk` and its requests.

pub(crate) mod device;
mod info;
mod listing;
mod notes;
mod recipe;
mod sections;
mod sized;
