// SPDX-License-Identifier: GPL-2.0

//! What `record` and `collect` keep, and whom they let read it.

tests! {}
