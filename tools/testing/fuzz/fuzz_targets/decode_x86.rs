// SPDX-License-Identifier: GPL-2.0

//! The x86 decoder against iced-x86: the length, the flow, and the registers that are written.

#![no_main]

use framewalk_fuzz::text::{sp_step, Bytes, Lead};
use framewalk_unwind::{
    arch::{Arch, X86, X86_64},
    code::{instruction::Effect, instructions},
    Address, Reg,
};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

const AT: u64 = 0x4000_0000;

fn compare<A: Arch>(bytes: &[u8]) {
    let (machine, long) = (A::MACHINE, A::WORD == 8);
    let theirs = Decoder::with_ip(A::WORD as u32 * 8, bytes, AT, DecoderOptions::NONE).decode();
    if theirs.is_invalid() {
        return;
    }
    // Alone, so that no idiom of several instructions is seen.
    let bytes = &bytes[..theirs.len()];
    let Some(ours) = instructions::<A>(&mut Bytes(AT, bytes), Address(AT)).next() else {
        return;
    };
    let context = || format!("{machine:?} {bytes:02x?} {:?} {ours:x?}", theirs.code());
    assert_eq!(usize::from(ours.length), theirs.len(), "{}", context());
    // What traps never gets to the next instruction, so the reader may think what it likes.
    let Some(lead) = Lead::of(&ours).filter(|_| !theirs.is_privileged()) else {
        return;
    };

    let target = theirs.near_branch_target();
    let expected = match theirs.flow_control() {
        _ if matches!(theirs.mnemonic(), Mnemonic::Syscall | Mnemonic::Int) => Lead::Next,
        FlowControl::Next | FlowControl::XbeginXabortXend => Lead::Next,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => Lead::Jump(target),
        // On i386, a way to push the pc.
        FlowControl::Call if !long && target == theirs.next_ip() => Lead::Next,
        FlowControl::Call => Lead::Call(Some(target)),
        FlowControl::IndirectCall => Lead::Call(None),
        _ => Lead::Elsewhere,
    };
    assert_eq!(lead, expected, "{}", context());
    if matches!(lead, Lead::Call(_)) {
        return;
    }

    let mut written = 0;
    for used in InstructionInfoFactory::new().info(&theirs).used_registers() {
        let (register, access) = (used.register().full_register(), used.access());
        let is_read = matches!(access, OpAccess::Read | OpAccess::CondRead);
        if register.is_gpr64() && !is_read {
            let number = register as u8 - Register::RAX as u8;
            let order = [0, 2, 1, 3, 7, 6, 4, 5].get(usize::from(number));
            written |= Reg(*order.filter(|_| long).unwrap_or(&number)).bit();
        }
    }
    let (sp, fp) = (machine.sp(), machine.fp());
    let claimed = ours.writes(sp, fp);
    // `lea` of a register to itself is padding.
    if theirs.mnemonic() == Mnemonic::Lea && claimed == 0 {
        assert_eq!(theirs.memory_displacement64(), 0, "{}", context());
        return;
    }
    assert_eq!(written & !claimed, 0, "{}", context());
    // A nop of a kind that later processors have given a meaning may do more than iced-x86 knows.
    if theirs.mnemonic() != Mnemonic::Reservednop {
        assert_eq!(
            claimed & !written & (sp.bit() | fp.bit()),
            0,
            "{}",
            context()
        );
    }

    let step = match theirs.mnemonic() {
        Mnemonic::Ret if !long => 4,
        Mnemonic::Add => theirs.try_immediate(1).unwrap_or(0) as i32,
        Mnemonic::Sub => (theirs.try_immediate(1).unwrap_or(0) as i32).wrapping_neg(),
        Mnemonic::Lea => theirs.memory_displacement32() as i32,
        _ => theirs.stack_pointer_increment(),
    };
    if let Some(ours) = sp_step(machine, &ours).filter(|_| claimed & sp.bit() != 0) {
        assert_eq!(ours, step, "{}", context());
    }
    if let (Effect::Load(transfer) | Effect::Store(transfer), Mnemonic::Mov) =
        (ours.effect, theirs.mnemonic())
    {
        assert_eq!(
            transfer.offset,
            theirs.memory_displacement32() as i32,
            "{}",
            context()
        );
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for start in 0..bytes.len().min(32) {
        compare::<X86_64>(&bytes[start..]);
        compare::<X86>(&bytes[start..]);
    }
});
