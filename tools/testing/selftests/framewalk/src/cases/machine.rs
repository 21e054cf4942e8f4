// SPDX-License-Identifier: GPL-2.0

//! What real machines do: NUMA balancing, NMIs in the entry code, and CPUs that come and go.

tests! {}
