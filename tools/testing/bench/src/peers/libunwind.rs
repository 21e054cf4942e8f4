// SPDX-License-Identifier: GPL-2.0

//! libunwind's remote interface, which is what a profiler has for a copied stack, with its cache
//! on.

use super::{section, Unwinder};
use crate::stacks::{Stack, Workload};
use framewalk::Address;
use framewalk_unwind::arch::Memory;
use std::ffi::{c_int, c_void};

type Pointer = *mut c_void;

const IP: c_int = 16;
const NO_INFO: c_int = -10;

#[link(name = "unwind-x86_64")]
#[allow(improper_ctypes, reason = "C only hands our argument back")]
extern "C" {
    fn _Ux86_64_create_addr_space(accessors: *const usize, byte_order: c_int) -> Pointer;
    fn _Ux86_64_set_caching_policy(space: Pointer, policy: c_int) -> c_int;
    fn _Ux86_64_set_cache_size(space: Pointer, size: usize, flags: c_int) -> c_int;
    fn _Ux86_64_init_remote(
        cursor: *mut u64,
        space: Pointer,
        argument: *const Context<'_>,
    ) -> c_int;
    fn _Ux86_64_step(cursor: *mut u64) -> c_int;
    fn _Ux86_64_get_reg(cursor: *mut u64, register: c_int, value: *mut u64) -> c_int;
    fn _Ux86_64_dwarf_search_unwind_table(
        space: Pointer,
        ip: u64,
        table: *const u64,
        info: Pointer,
        full: c_int,
        argument: *const Context<'_>,
    ) -> c_int;
}

/// A module's code, and where its `.eh_frame_hdr` and `.eh_frame` are.
struct Tables<'a> {
    code: std::ops::Range<Address>,
    header: u64,
    count: u64,
    /// The file, at the address that it has if these sections are where they belong.
    image: (u64, &'a [u8]),
}

#[repr(C)]
struct Context<'a> {
    stack: &'a Stack,
    modules: &'a Vec<Tables<'a>>,
}

extern "C" fn find_proc_info(
    space: Pointer,
    ip: u64,
    info: Pointer,
    full: c_int,
    context: &Context<'_>,
) -> c_int {
    context
        .modules
        .iter()
        .find(|module| module.code.contains(&Address(ip)))
        .map_or(NO_INFO, |module| {
            // unw_dyn_info_t, in the format UNW_INFO_FORMAT_REMOTE_TABLE.
            let table = [
                0,
                0,
                module.code.start.0,
                module.code.end.0,
                0,
                2,
                0,
                0,
                module.header,
                module.count,
                module.header + 12,
                0,
                0,
            ];
            // SAFETY: The arguments are libunwind's own, and a table of the right layout.
            unsafe {
                _Ux86_64_dwarf_search_unwind_table(space, ip, table.as_ptr(), info, full, context)
            }
        })
}

extern "C" fn access_memory(
    _: Pointer,
    address: u64,
    value: &mut u64,
    _write: c_int,
    context: &Context<'_>,
) -> c_int {
    let in_file = |module: &Tables<'_>| {
        module
            .image
            .1
            .get(address.wrapping_sub(module.image.0) as usize..)?
            .first_chunk()
            .copied()
    };
    let word = context.stack.memory.read_u64(Address(address));
    // Only the pointers to personality routines are elsewhere, and those are not used.
    *value = word
        .or_else(|| {
            context
                .modules
                .iter()
                .find_map(in_file)
                .map(u64::from_le_bytes)
        })
        .unwrap_or(0);
    0
}

extern "C" fn access_register(
    _: Pointer,
    register: c_int,
    value: &mut u64,
    _write: c_int,
    context: &Context<'_>,
) -> c_int {
    let registers = &context.stack.registers;
    *value = if register == IP {
        registers.pc.0
    } else {
        registers.general[register as usize]
    };
    0
}

extern "C" fn nothing() -> c_int {
    NO_INFO
}

pub struct Libunwind<'a> {
    space: Pointer,
    modules: Vec<Tables<'a>>,
}

impl<'a> Libunwind<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let tables = workload.modules.iter().filter_map(|module| {
            let (addresses, header) = section(module, ".eh_frame_hdr")?;
            let offset = (header.as_ptr() as usize - module.bytes.as_ptr() as usize) as u64;
            let (count, header) = (
                u32::from_le_bytes(*header[8..].first_chunk()?).into(),
                addresses.start + module.bias,
            );
            Some(Tables {
                code: module.code(),
                header,
                count,
                image: (header - offset, &module.bytes),
            })
        });
        let mut accessors = [0; 16];
        accessors[..8].fill(nothing as usize);
        (accessors[0], accessors[3], accessors[4]) = (
            find_proc_info as usize,
            access_memory as usize,
            access_register as usize,
        );
        // SAFETY: The array has the layout of unw_accessors_t, and is copied.
        let space = unsafe {
            let space = _Ux86_64_create_addr_space(accessors.as_ptr(), 0);
            _Ux86_64_set_caching_policy(space, 1);
            _Ux86_64_set_cache_size(space, 8192, 0);
            space
        };
        Self {
            space,
            modules: tables.collect(),
        }
    }
}

impl Unwinder for Libunwind<'_> {
    fn walk(&mut self, _: usize, stack: &Stack, entries: &mut [u64]) -> usize {
        let (mut cursor, context) = (
            [0; 127],
            Context {
                stack,
                modules: &self.modules,
            },
        );
        let cursor = cursor.as_mut_ptr();
        // SAFETY: The cursor has the size of unw_cursor_t, and the context outlives it.
        unsafe {
            _Ux86_64_init_remote(cursor, self.space, &context);
            entries
                .iter_mut()
                .map_while(|entry| {
                    (_Ux86_64_step(cursor) > 0).then(|| _Ux86_64_get_reg(cursor, IP, entry))
                })
                .count()
        }
    }
}
