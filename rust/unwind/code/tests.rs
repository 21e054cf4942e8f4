// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Readings of a few instructions each.

use super::{instructions, read, read_from_entry, Scratch, Start, Text, MAX_INSTRUCTIONS};
use crate::{
    arch::{Arch, Arm, Arm64, X86, X86_64},
    rule::{Expr, Restore, Rule},
    Address, Reg,
};

const ORIGIN: u64 = 0x1_0000;

struct Bytes<'a>(&'a [u8]);

impl Text for Bytes<'_> {
    fn read(&mut self, address: Address) -> Option<u64> {
        let mut word = self
            .0
            .get(address.0.checked_sub(ORIGIN)? as usize..)?
            .to_vec();
        word.resize(8, 0xff);
        Some(u64::from_le_bytes(word.try_into().unwrap()))
    }

    fn rule_at(&mut self, _address: Address, _rule: &mut Rule) -> bool {
        false
    }
}

/// The rule at the first instruction, and how much of the budget it took.
fn reading<A: Arch>(code: &[u8], thumb: bool) -> (Option<Rule>, u32) {
    let (mut rule, mut budget) = (Rule::default(), u32::MAX);
    let start = Start {
        pc: Address(ORIGIN),
        thumb,
        pc_is_exact: true,
    };
    let scratch = &mut { Scratch::EMPTY };
    let found = read::<A>(&mut Bytes(code), start, scratch, &mut budget, &mut rule);
    (found.map(|_| rule), u32::MAX - budget)
}

/// Checks the CFA's distance from sp, and that of the return address from the CFA.
#[track_caller]
fn assert_frame<A: Arch>(code: &[u8], thumb: bool, size: i32, ra: i32) -> Rule {
    let rule = reading::<A>(code, thumb).0.unwrap();
    let expected = (Expr::reg(A::MACHINE.sp(), size), Expr::saved_at(ra));
    assert_eq!((rule.cfa, rule.ra), expected);
    rule
}

/// Checks that the decoder knows an ARM instruction, or a long Thumb one, but not its neighbour.
#[track_caller]
fn assert_knows_only(thumb: bool, known: u32, unknown: u32) {
    let knows = |code: u32| {
        let bytes = code.rotate_left(if thumb { 16 } else { 0 }).to_le_bytes();
        let from = Address(ORIGIN | u64::from(thumb));
        instructions::<Arm>(&mut Bytes(&bytes), from)
            .take(1)
            .count()
            == 1
    };
    assert_eq!((knows(known), knows(unknown)), (true, false));
}

#[test]
fn an_epilogue_gives_the_frame() {
    // add $24, %rsp; pop %rbp; ret
    let rule = assert_frame::<X86_64>(b"\x48\x83\xc4\x18\x5d\xc3", false, 40, -8);
    assert_eq!(rule.get(Reg(6)), Restore::By(Expr::saved_at(-16)));
    // add $8, %esp; pop %ebx; ret
    assert_frame::<X86>(b"\x83\xc4\x08\x5b\xc3", false, 16, -4);
    // ldp x29, x30, [sp], #32; ret
    assert_frame::<Arm64>(b"\xfd\x7b\xc2\xa8\xc0\x03\x5f\xd6", false, 32, -24);
    // add sp, #8; pop {r4, pc}
    assert_frame::<Arm>(b"\x08\xd0\x8d\xe2\x10\x80\xbd\xe8", false, 16, -4);
    assert_frame::<Arm>(b"\x02\xb0\x10\xbd", true, 16, -4);
}

#[test]
fn sp_can_come_from_the_frame_pointer() {
    // leave; ret
    let rule = reading::<X86_64>(b"\xc9\xc3", false).0.unwrap();
    assert_eq!(rule.cfa, Expr::reg(Reg(6), 16));
}

#[test]
fn rare_x86_instructions_write_rbp_or_only_read_it() {
    let writes_rbp = |code: &[u8]| {
        let first = instructions::<X86_64>(&mut Bytes(code), Address(ORIGIN)).next();
        first.unwrap().clobbers & Reg(6).bit() != 0
    };
    for (name, code, expected) in [
        ("wrssd", &b"\x0f\x38\xf6\x28"[..], false),
        ("adcx", b"\x66\x0f\x38\xf6\x28", true),
        ("senduipi", b"\xf3\x0f\xc7\xf5", false),
        ("rdpid", b"\xf3\x0f\xc7\xfd", true),
        ("llwpcb", b"\x8f\xe9\x78\x12\xc5", false),
        ("slwpcb", b"\x8f\xe9\x78\x12\xcd", true),
        ("encodekey128", b"\xf3\x0f\x38\xfa\xe8", true),
        ("encodekey256", b"\xf3\x0f\x38\xfb\xe8", true),
    ] {
        assert_eq!(writes_rbp(code), expected, "{name}");
    }
}

#[test]
fn the_path_without_a_call_wins() {
    // je 1f; call *%rax; pop %rbx; pop %rbx; pop %rbx; ret; 1: pop %rbx; ret
    assert_frame::<X86_64>(b"\x74\x06\xff\xd0\x5b\x5b\x5b\xc3\x5b\xc3", false, 16, -8);
}

#[test]
fn a_panic_does_not_lead_back_to_the_entry() {
    // call *%rax; jmp 1f; 1: push %rbp; mov %rsp, %rbp; pop %rbp; ret
    let growth = b"\xff\xd0\xeb\x00\x55\x48\x89\xe5\x5d\xc3";
    let after_panic = [b"\xff\xd0", &growth[..]].concat();
    assert_eq!(reading::<X86_64>(&after_panic, false).0, None);
    // With more of a frame, the calls are aligned and nothing else speaks against the path.
    let after_panic = [&after_panic[..11], b"\x5b\xc3"].concat();
    assert_eq!(reading::<X86_64>(&after_panic, false).0, None);
    assert!(reading::<X86_64>(&after_panic[2..], false).0.is_some());
}

#[test]
fn what_is_unknown_ends_only_its_path() {
    // Byte 6 is no instruction in 64-bit code.
    assert_eq!(reading::<X86_64>(b"\x06\xc3", false).0, None);
    assert_frame::<X86_64>(b"\x74\x02\x06\xc3\x5b\xc3", false, 16, -8);
}

#[test]
fn an_sp_that_cannot_be_followed_gives_no_rule() {
    // add %rax, %rsp; ret
    assert_eq!(reading::<X86_64>(b"\x48\x01\xc4\xc3", false).0, None);
}

#[test]
fn endless_code_costs_no_more_than_the_limit() {
    let (rule, spent) = reading::<X86_64>(&[0x90; 20_000], false);
    assert_eq!((rule, spent), (None, MAX_INSTRUCTIONS));
    // jmp .
    let (rule, spent) = reading::<X86_64>(b"\xeb\xfe", false);
    assert!(rule.is_none() && spent < 10);
}

#[test]
fn a_prologue_serves_where_no_return_comes() {
    // push %rbx; sub $16, %rsp; jmp .
    let text = &mut Bytes(b"\x53\x48\x83\xec\x10\xeb\xfe");
    let (entry, mut rule) = (Address(ORIGIN), Rule::default());
    let (scratch, budget) = (&mut { Scratch::EMPTY }, &mut 100);
    read_from_entry::<X86_64>(text, entry, entry.plus(5), scratch, budget, &mut rule).unwrap();
    assert_eq!(rule.cfa, Expr::reg(Reg(7), 32));
}

#[test]
fn an_interpreter_is_left_by_a_branch_in_one_of_its_cases() {
    // cmp r4, #249; bhi back; tbh [pc, r4, lsl #1]
    let dispatch = [0x2cf9, 0xd8fd, 0xe8df, 0xf014];
    let table = (0..250).map(|case| 250 + 3 * case);
    // beq over; b .; pop {r4, pc}
    let cases = [0xd000, 0xe7fe, 0xbd10].repeat(250);
    let code = dispatch.into_iter().chain(table).chain(cases);
    let code: Vec<u8> = code.flat_map(u16::to_le_bytes).collect();
    assert_frame::<Arm>(&code, true, 8, -4);
}

#[test]
fn the_pc_is_no_base_to_write_back_to() {
    // ldr r0, [pc, #0], and with a `!`
    assert_knows_only(false, 0xe59f_0000, 0xe5bf_0000);
    // strh r0, [r1], #0, and with the pc for r1
    assert_knows_only(false, 0xe0c1_00b0, 0xe0cf_00b0);
    // ldrd r0, r1, [pc, #0], and with a `!`
    assert_knows_only(true, 0xe9df_0100, 0xe9ff_0100);
    for thumb in [false, true] {
        // ldc p14, c5, [pc, #0], and with a `!`
        assert_knows_only(thumb, 0xed9f_5e00, 0xedbf_5e00);
    }
}

#[test]
fn an_empty_list_of_vectors_is_unknown() {
    for thumb in [false, true] {
        // vpush {d8}, and of nothing
        assert_knows_only(thumb, 0xed2d_8b02, 0xed2d_8b00);
    }
}

#[test]
fn only_flags_can_take_the_place_of_the_pc() {
    for thumb in [false, true] {
        // vmrs APSR_nzcv, fpscr, and vmrs pc, fpsid
        assert_knows_only(thumb, 0xeef1_fa10, 0xeef0_fa10);
        // mrc p14, 0, APSR_nzcv, c0, c1, 0, and vmov.32 pc, d0[0]
        assert_knows_only(thumb, 0xee10_fe11, 0xee10_fb10);
    }
}

#[test]
fn a_narrow_load_of_the_pc_must_be_a_preload() {
    // pld [r1, #-4], and ldrb pc, [r1, #-4]!
    assert_knows_only(true, 0xf811_fc04, 0xf811_fd04);
    // pli [r1, #4], and ldrsbt pc, [r1, #4]
    assert_knows_only(true, 0xf991_f004, 0xf911_fe04);
}

#[test]
fn an_exclusive_pair_starts_at_an_even_register() {
    // ldrexd r0, r1, [r4], and of r1 and r2
    assert_knows_only(false, 0xe1b4_0f9f, 0xe1b4_1f9f);
}
