// SPDX-License-Identifier: GPL-2.0

//! The names that `record`, `report` and `collect` give to frames.

tests! {}
