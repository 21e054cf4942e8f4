// SPDX-License-Identifier: GPL-2.0

//! What a kernel without framewalk gives: the frame pointers, followed blindly.

use crate::tracee::{code_address, Registers, Tracee};
use framewalk::{Address, Machine};

/// The pc and the return addresses, `limit` at most.
pub fn chain(tracee: &Tracee, at: &Registers, limit: usize) -> Vec<u64> {
    let machine = at.machine;
    let word = u64::from(machine.word());
    // ARM's record is that of the old APCS: fp, sp and lr, and the register points past them.
    let (before, to_return) = match machine {
        Machine::Arm => (12, 8),
        _ => (0, word),
    };
    // x86 follows anything that can be read. The others want records aligned, and in order.
    let is_strict = machine.link().is_some();

    let mut chain = vec![at.pc.0];
    let mut fp = at.general[usize::from(machine.fp().0)];
    while chain.len() < limit && !(is_strict && fp % word != 0) {
        let record = Address(fp).minus(before);
        let read = |offset| tracee.read_word(record.plus(offset), machine);
        let (Some(next), Some(ra)) = (read(0), read(to_return)) else {
            break;
        };
        chain.push(code_address(ra, machine).0);
        if is_strict && next <= fp {
            break;
        }
        fp = next;
    }
    chain
}
