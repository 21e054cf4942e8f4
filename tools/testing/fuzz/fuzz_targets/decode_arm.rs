// SPDX-License-Identifier: GPL-2.0

//! The decoders for arm64, ARM and Thumb against Capstone: the length, the flow, and writes to sp,
//! fp and the link register.
//!
//! Capstone's lists of written registers have gaps, so what is expected comes from its text.

#![no_main]

use capstone::{arch, prelude::*};
use framewalk_fuzz::text::{sp_step, Bytes, Lead};
use framewalk_unwind::{
    arch::{Arch, Arm, Arm64},
    code::instructions,
    Address, Machine, Reg,
};

const AT: u64 = 0x4000_0000;
const CONDITIONS: [&str; 16] = [
    "eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le", "al", "",
];

thread_local! {
    static ORACLES: [Capstone; 3] = {
        let arm = |mode| Capstone::new().arm().mode(mode).build().unwrap();
        [
            Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build().unwrap(),
            arm(arch::arm::ArchMode::Arm),
            arm(arch::arm::ArchMode::Thumb),
        ]
    };
}

/// An instruction as Capstone spells it.
struct Spelled<'a> {
    machine: Machine,
    name: &'a str,
    operands: &'a str,
}

impl Spelled<'_> {
    /// Whether it is one of `names`, with any condition or width.
    fn is(&self, names: &str) -> bool {
        let name = self.name.split('.').next().unwrap();
        let mut rests = names.split(' ').filter_map(|stem| name.strip_prefix(stem));
        rests.any(|rest| {
            rest.is_empty() || self.machine == Machine::Arm && CONDITIONS.contains(&rest)
        })
    }

    fn starts(&self, stems: &str) -> bool {
        stems.split(' ').any(|stem| self.name.starts_with(stem))
    }

    fn register(&self, word: &str) -> u32 {
        let word = word.trim_matches([' ', '!', '{', '}', '[', ']']);
        let named = ["sb", "sl", "fp", "ip", "sp", "lr", "pc"]
            .iter()
            .position(|name| *name == word);
        let number = match self.machine {
            Machine::Arm => named
                .map(|at| at as u8 + 9)
                .or_else(|| word.strip_prefix('r')?.parse().ok()),
            _ if matches!(word, "sp" | "wsp") => Some(31),
            _ if word == "fp" => Some(29),
            _ if word == "lr" => Some(30),
            _ => word
                .strip_prefix(['x', 'w'])
                .and_then(|rest| rest.parse().ok()),
        };
        number.map_or(0, |number| Reg(number).bit())
    }

    /// The registers among `count` operands from `from` on, before any address.
    fn registers(&self, from: usize, count: usize) -> u32 {
        let words = self.operands.split('[').next().unwrap().split(',');
        words
            .skip(from)
            .take(count)
            .fold(0, |set, word| set | self.register(word))
    }

    /// The number after the last `#`.
    fn number(&self) -> Option<i64> {
        let text = self
            .operands
            .rsplit_once('#')?
            .1
            .trim_end_matches([']', '!']);
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let value = text
            .strip_prefix("0x")
            .map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
        Some(sign * value.ok()? as i64)
    }

    fn steps_base(&self) -> bool {
        let address = self.operands.rsplit_once('[').map_or("", |(_, rest)| rest);
        let is_lane = address.starts_with(|c: char| !c.is_ascii_lowercase());
        !is_lane && (address.ends_with('!') || address.contains("], ") && !address.contains('{'))
    }

    /// Whether it is an access by a coprocessor that no processor has. ARMv7 reserves these
    /// numbers. In ARMv8 the encoding is undefined, or vector arithmetic that Capstone mistakes.
    fn is_reserved_access(&self) -> bool {
        let coprocessor = self.operands.split(',').next().unwrap();
        self.starts("ldc2 stc2") && matches!(coprocessor, "p8" | "p12" | "p13")
    }

    fn base(&self) -> u32 {
        let address = self.operands.rsplit_once('[').unwrap().1;
        self.register(address.split([',', ']', ':']).next().unwrap())
    }

    /// The registers that it writes, and leaves as they were for an unwinder.
    fn idle(&self) -> u32 {
        match () {
            _ if self.steps_base() && self.number() == Some(0) => self.base(),
            // A signature leaves the return address what it is.
            _ if self.starts("paci pacd aut xpac") => self.machine.link().unwrap().bit(),
            _ if self.is("mov movs") && self.operands.split(',').count() == 2 => {
                self.registers(0, 1) & self.registers(1, 1)
            }
            _ => 0,
        }
    }

    fn written(&self) -> u32 {
        let is_arm = self.machine == Machine::Arm;
        let mut stepped = 0;
        if self.steps_base() {
            stepped = self.base();
        } else if self.operands.contains("!,") {
            stepped = self.registers(0, 1);
        }
        stepped | match () {
            _ if self.starts("push vpush vpop") => self.machine.sp().bit(),
            _ if self.starts("pop") => self.machine.sp().bit() | self.registers(0, 16),
            _ if self.starts("ldm") => self.registers(1, 16),
            _ if self.starts("strex stlex stxr stlxr stxp stlxp") => self.registers(0, 1),
            _ if self.starts(
                "st vst vldm fldm fstm cmp cmn tst teq ccm cb tb mcr msr rmif setf cterm wf",
            ) =>
            {
                0
            }
            _ if self.is("bx blx br blr ret") || self.starts("bra blra") => 0,
            _ if self.starts("mrrc") => self.registers(2, 2),
            _ if self.starts("mrc") => self.registers(2, 1) & !Reg(15).bit(),
            _ if !is_arm && self.starts("swp ldadd ldclr ldeor ldset ldsm ldum") => {
                self.registers(1, 1)
            }
            _ if self.starts("ldp ldnp ldxp ldaxp casp ldrd ldrexd ldaexd") => self.registers(0, 2),
            _ if is_arm
                && (self.starts("umull umlal umaal smlsld")
                    || self.is(
                        "smull smulls smlal smlals smlald smlaldx smlalbb smlalbt smlaltb smlaltt",
                    )) =>
            {
                self.registers(0, 2)
            }
            _ if self.starts("vmov") && self.registers(0, 1) != 0 => self.registers(0, 2),
            _ => self.registers(0, 1),
        }
    }

    fn lead(&self) -> Lead {
        let target = self.number().map(|target| target as u64);
        if self.is("bl blx") || self.starts("blr") && self.machine == Machine::Arm64 {
            Lead::Call(target)
        } else if self.is("b bc cbz cbnz tbz tbnz") {
            Lead::Jump(target.unwrap())
        } else if self.is("bx br tbb tbh")
            || self.starts("ret bra")
            || self.machine == Machine::Arm && self.written() & Reg(15).bit() != 0
        {
            Lead::Elsewhere
        } else {
            Lead::Next
        }
    }

    /// The constant that it adds to sp, where the text has that in plain sight.
    fn sp_step(&self) -> Option<i64> {
        let count = || 4 * self.operands.split(',').count() as i64;
        let is_constant =
            self.operands.starts_with("sp, sp, #") || self.operands.starts_with("sp, #");
        match () {
            _ if self.is("push") => Some(-count()),
            _ if self.is("pop") => Some(count()),
            _ if self.steps_base() && !self.starts("ldc stc") => self.number(),
            _ if !is_constant || self.operands.matches('#').count() != 1 => None,
            _ if self.is("add adds addw") => self.number(),
            _ if self.is("sub subs subw") => self.number().map(|number| -number),
            _ => None,
        }
    }
}

fn compare<A: Arch>(oracle: &Capstone, bytes: &[u8], thumb: bool) {
    let machine = A::MACHINE;
    let Some(ours) =
        instructions::<A>(&mut Bytes(AT, bytes), Address(AT | u64::from(thumb))).next()
    else {
        return;
    };
    // Capstone would take the next input for the rest of an IT block.
    if thumb && bytes[1] == 0xbf && bytes[0] & 15 != 0 {
        return;
    }
    let all = oracle.disasm_count(bytes, AT, 1).unwrap();
    let Some(theirs) = all.first() else {
        return;
    };
    let spelled = Spelled {
        machine,
        name: theirs.mnemonic().unwrap(),
        operands: theirs.op_str().unwrap(),
    };
    let check = |what: &str, is_right: bool| {
        assert!(
            is_right,
            "{what}: {machine:?}, Thumb {thumb}, {bytes:02x?} is `{} {}`, not {ours:x?}",
            spelled.name, spelled.operands
        );
    };
    check("length", usize::from(ours.length) == theirs.len());
    if spelled.is_reserved_access() {
        return;
    }
    let Some(lead) = Lead::of(&ours) else {
        return;
    };
    let lead = match lead {
        // To the ARM code that follows.
        Lead::Jump(_) if spelled.is("bx") => Lead::Elsewhere,
        Lead::Jump(to) => Lead::Jump(to & !1),
        Lead::Call(to) => Lead::Call(to.map(|to| to & !1)),
        lead => lead,
    };
    check("flow", lead == spelled.lead());

    let (sp, fp) = (machine.sp(), if thumb { Reg(7) } else { machine.fp() });
    let watched = sp.bit() | fp.bit() | machine.link().unwrap().bit();
    let (claimed, written) = (ours.writes(sp, fp) & watched, spelled.written() & watched);
    check("missed", written & !claimed & !spelled.idle() == 0);
    check("extra", claimed & !written == 0);
    if let (Some(ours), Some(theirs), true) = (
        sp_step(machine, &ours),
        spelled.sp_step(),
        claimed & sp.bit() != 0,
    ) {
        // Capstone overlooks the sign in ARM's `ldr rN, [sp], #-4`, and calls it a pop.
        let code = u32::from_le_bytes(bytes.try_into().unwrap());
        let is_false_pop = machine == Machine::Arm && !thumb && code & 0x0fff_0fff == 0x041d_0004;
        check(
            "step",
            ours == if is_false_pop { -4 } else { theirs as i32 },
        );
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ORACLES.with(|[arm64, arm, thumb]| {
        for word in bytes.chunks_exact(4).take(16) {
            compare::<Arm64>(arm64, word, false);
            compare::<Arm>(arm, word, false);
            compare::<Arm>(thumb, word, true);
        }
    });
});
