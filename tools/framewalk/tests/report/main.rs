// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `framewalk report`, on recordings that the tests make up. Those can have what no guest has, such
//! as two kinds of core. Real recordings are tested in the guest.

mod events;
mod exported;
mod names;
mod outputs;
mod place;
mod questions;
mod recording;
mod stripped;
mod times;
mod verdicts;
