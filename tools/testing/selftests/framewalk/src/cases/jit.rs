// SPDX-License-Identifier: GPL-2.0

//! Code that a JIT makes, replaces and makes writable.

tests! {}
