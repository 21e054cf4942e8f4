// SPDX-License-Identifier: GPL-2.0

// The assembly that `sys/peek.rs` needs, for every stock kernel at once.

// These fault on a processor without SMAP, where the shim forbids peeking.
macro_rules! open_user_memory {
    () => {
        "stac"
    };
}

macro_rules! close_user_memory {
    () => {
        "clac"
    };
}

// An entry of the exception table ends in a type or in a handler's offset. `Kbuild.stock` keeps the
// section with the kernel's form, which `object.c` asserts.
macro_rules! on_fault_at_2_go_to_3 {
    () => {
        join!(
            ".pushsection .framewalk.extable_type, \"a\"; .balign 4\n"
            ".long 2b - ., 3f - ., 1; .popsection\n"
            ".pushsection .framewalk.extable_handler, \"a\"; .balign 4\n"
            ".long 2b - ., 3f - ., ex_handler_default - .; .popsection"
        )
    };
}
