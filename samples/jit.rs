// SPDX-License-Identifier: GPL-2.0

//! A JIT that registers the rules for its own code, with the Rust library.
//!
//!     perf record -g -- framewalk run -- ./jit
//!
//! The generated function has no frame pointer, so only its rules lead from `work` back to `main`.

use framewalk::{Address, Device, Process, Section, SectionKind, Sections};
use std::{error::Error, hint::black_box};

/// A function that calls its argument, its CIE from the code alignment on, and its instructions.
#[cfg(target_arch = "x86_64")]
const FUNCTION: [&[u8]; 3] = [
    // sub $24, %rsp; call *%rdi; add $24, %rsp; ret
    b"\x48\x83\xec\x18\xff\xd7\x48\x83\xc4\x18\xc3",
    // The return address is column 16, at CFA - 8. The CFA is rsp + 8.
    b"\x01\x78\x10\x0c\x07\x08\x90\x01",
    // After 4 bytes it is rsp + 32, and after 6 more rsp + 8.
    b"\x44\x0e\x20\x46\x0e\x08",
];
#[cfg(target_arch = "aarch64")]
const FUNCTION: [&[u8]; 3] = [
    // str x30, [sp, #-32]!; blr x0; ldr x30, [sp], #32; ret
    b"\xfe\x0f\x1e\xf8\x00\x00\x3f\xd6\xfe\x07\x42\xf8\xc0\x03\x5f\xd6",
    // The return address is in x30. The CFA is sp.
    b"\x01\x78\x1e\x0c\x1f\x00",
    // After 4 bytes it is sp + 32, with x30 at CFA - 32, and after 8 more as at the start.
    b"\x44\x0e\x20\x9e\x04\x48\x0e\x00\xde",
];
#[cfg(target_arch = "arm")]
const FUNCTION: [&[u8]; 3] = [
    // str lr, [sp, #-32]!; blx r0; ldr lr, [sp], #32; bx lr
    b"\x20\xe0\x2d\xe5\x30\xff\x2f\xe1\x20\xe0\x9d\xe4\x1e\xff\x2f\xe1",
    // The return address is in lr. The CFA is sp.
    b"\x01\x78\x0e\x0c\x0d\x00",
    // After 4 bytes it is sp + 32, with lr at CFA - 32, and after 8 more as at the start.
    b"\x44\x0e\x20\x8e\x04\x48\x0e\x00\xce",
];

/// An `.eh_frame` for the function at `start`, with absolute addresses.
fn eh_frame(start: Address) -> Vec<u8> {
    let [code, cie, instructions] = FUNCTION;
    let entry = |parts: &[&[u8]]| {
        [
            &(parts.concat().len() as u32).to_le_bytes(),
            &parts.concat()[..],
        ]
        .concat()
    };
    let cie = entry(&[&[0; 4], b"\x01\0", cie]);
    let back = (cie.len() as u32 + 4).to_le_bytes();
    let fde = entry(&[
        &back,
        &(start.0 as usize).to_le_bytes(),
        &code.len().to_le_bytes(),
        instructions,
    ]);
    [cie, fde].concat()
}

#[no_mangle]
#[inline(never)]
extern "C" fn work() {
    for i in 0..300_000_000u64 {
        black_box(i);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [code, ..] = FUNCTION;
    // SAFETY: This maps a new page and copies less than a page into it. Making it executable
    // also brings the instruction cache up to date.
    let page = unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_WRITE, flags, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        page.cast::<u8>().copy_from(code.as_ptr(), code.len());
        assert_eq!(
            libc::mprotect(page, 4096, libc::PROT_READ | libc::PROT_EXEC),
            0
        );
        page
    };
    let start = Address(page as u64);
    let range = start..start.plus(code.len() as u64);

    let bytes = eh_frame(start);
    let mut sections = Sections::default();
    *sections.get_mut(SectionKind::EhFrame) = Section {
        address: Address(0),
        bytes: &bytes[..],
    };
    let (device, me) = (Device::open()?, Process::current());
    device.set_sections(&me, range.clone(), None, &sections)?;

    // SAFETY: The page holds a function of this type.
    let function: extern "C" fn(extern "C" fn()) = unsafe { std::mem::transmute(page) };
    function(work);

    // Rules for anonymous memory stay until they are cleared or replaced.
    Ok(device.clear_sections(&me, range)?)
}
