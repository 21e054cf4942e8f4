// SPDX-License-Identifier: GPL-2.0

//! What the code says about two neighbours in a callchain: did the outer one call the inner one?

use crate::{functions::Functions, pattern, space::Space};
use std::{cell::RefCell, collections::HashMap, ops::Range, rc::Rc};

pub enum Call {
    To(u64),
    Indirect,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// The call's target is the inner function, or jumps to it.
    Shown,
    /// The call, or a tail call after it, is indirect.
    Possible,
    LeadsElsewhere,
    NoCall,
}

/// How many tail calls and PLT entries in a row are followed. V8's allocator has a chain of ten.
const TAIL_CALLS: usize = 16;

fn relative(end: u64, displacement: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}

/// The length of an instruction of one opcode byte, a ModRM byte and no immediate.
fn length(modrm: u8, sib: u8) -> usize {
    let (mode, base) = (modrm >> 6, modrm & 7);
    let has_sib = mode != 3 && base == 4;
    let displacement = match mode {
        0 if base == 5 || (has_sib && sib & 7 == 5) => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    2 + usize::from(has_sib) + displacement
}

/// The call that ends at `address`.
pub fn call_before(space: &Space, address: u64) -> Option<Call> {
    let code: [u8; 8] = space
        .is_code(address.wrapping_sub(1))
        .then(|| space.read(address - 7))??;
    let target = match code {
        [_, _, 0xe8, a, b, c, d, _] => Some(relative(address, [a, b, c, d])),
        [_, 0xff, 0x15, a, b, c, d, _] => space.word(relative(address, [a, b, c, d])),
        _ => None,
    };
    let is_call = |(at, bytes): (usize, &[u8])| {
        bytes[0] == 0xff && (bytes[1] >> 3) & 7 == 2 && at + length(bytes[1], bytes[2]) == 7
    };
    match target.filter(|&target| space.is_code(target)) {
        Some(target) => Some(Call::To(target)),
        None => (code.windows(3).enumerate().any(is_call)).then_some(Call::Indirect),
    }
}

/// A function, and the ways out of it other than returning.
struct Exits {
    bounds: Range<u64>,
    targets: Vec<u64>,
    indirect: bool,
}

pub struct Links<'a> {
    space: &'a Space,
    functions: Functions<'a>,
    /// The pattern of those without CFI that jump on to code of their own choosing.
    relays: &'a str,
    exits: RefCell<HashMap<u64, Option<Rc<Exits>>>>,
}

impl<'a> Links<'a> {
    pub fn new(space: &'a Space, relays: &'a str) -> Self {
        Self {
            space,
            functions: Functions::new(space),
            relays,
            exits: RefCell::default(),
        }
    }

    fn plt_entry(&self, start: u64) -> Option<Exits> {
        let code: [u8; 12] = self.space.read(start)?;
        let rest = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(&code);
        let rest = rest.strip_prefix(b"\xf2").unwrap_or(rest);
        let (displacement, rest) = rest.strip_prefix(b"\xff\x25")?.split_first_chunk()?;
        let end = start + (code.len() - rest.len()) as u64;
        Some(Exits {
            bounds: start..end,
            targets: vec![self.space.word(relative(end, *displacement))?],
            indirect: false,
        })
    }

    /// Takes every byte for the start of an instruction. A jump that is none rarely hits the very
    /// function that a wrong chain names.
    fn scan(&self, start: u64) -> Option<Exits> {
        let bounds = self.functions.bounds(start)?;
        let code = self.space.bytes(bounds.clone())?;
        let mut indirect = pattern::matches(self.relays, &self.space.name(start));
        let mut targets = Vec::new();
        for (index, at) in bounds.clone().enumerate() {
            targets.extend(match code[index..] {
                [0xe9, a, b, c, d, ..] => Some(relative(at + 5, [a, b, c, d])),
                [0x0f, 0x80..=0x8f, a, b, c, d, ..] => Some(relative(at + 6, [a, b, c, d])),
                [0xeb, by, ..] if self.functions.is_frameless(at) => {
                    Some((at + 2).wrapping_add_signed((by as i8).into()))
                }
                [0xff, 0x25, a, b, c, d, ..] => self.space.word(relative(at + 6, [a, b, c, d])),
                [0xff, modrm, ..] if (modrm >> 3) & 7 == 4 => {
                    indirect = indirect || self.functions.is_frameless(at);
                    None
                }
                _ => None,
            });
        }
        targets.retain(|target| !bounds.contains(target) && self.space.is_code(*target));
        Some(Exits {
            bounds,
            targets,
            indirect,
        })
    }

    fn exits(&self, start: u64) -> Option<Rc<Exits>> {
        let find = || self.plt_entry(start).or_else(|| self.scan(start));
        let mut known = self.exits.borrow_mut();
        let exits = known.entry(start).or_insert_with(|| find().map(Rc::new));
        exits.clone()
    }

    fn leads(&self, target: u64, inner: u64) -> Link {
        // A JIT can have sent the call to a newer version of the function since.
        let generated = |address| self.space.generated(address).map(|(_, name)| name);
        if generated(target).is_some() && generated(target) == generated(inner) {
            return Link::Shown;
        }
        let (mut starts, mut link) = (vec![target], Link::LeadsElsewhere);
        for _ in 0..=TAIL_CALLS {
            let reached: Vec<_> = starts.drain(..).filter_map(|at| self.exits(at)).collect();
            for exits in reached {
                if exits.bounds.contains(&inner) {
                    return Link::Shown;
                }
                if exits.indirect {
                    link = Link::Possible;
                }
                starts.extend(&exits.targets);
            }
            starts.sort_unstable();
            starts.dedup();
        }
        link
    }

    /// The link between `chain[frame]` and its caller.
    pub fn above(&self, chain: &[u64], frame: usize) -> Link {
        if self.space.is_sigreturn(chain[frame]) || self.space.is_sigreturn(chain[frame + 1]) {
            return Link::Shown;
        }
        match call_before(self.space, chain[frame + 1]) {
            Some(Call::To(target)) => self.leads(target, self.space.instruction(chain, frame)),
            Some(Call::Indirect) => Link::Possible,
            None => Link::NoCall,
        }
    }
}
