// SPDX-License-Identifier: GPL-2.0

//! What a walk tells beside its callchain.

tests! {}
