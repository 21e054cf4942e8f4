// SPDX-License-Identifier: GPL-2.0

//! The finding at one instruction.

use super::{run::Run, source::Walk, stock};
use crate::code::Codes;
use framewalk::{Address, End};

pub struct Step {
    /// The instruction has a rule.
    pub covered: bool,
    pub by_leaf: bool,
    pub miss: Option<Box<Miss>>,
}

impl Step {
    pub fn new(run: &Run, truth: Vec<u64>, walk: Walk, covered: bool) -> Self {
        let by_leaf = walk.by_leaf;
        // Nothing can do better than an exact chain, so only a miss needs the stock walker.
        let miss = (walk.chain != truth).then(|| Miss {
            stock: stock::chain(&run.tracee, &run.registers, truth.len() + 4),
            truth,
            ours: walk.chain,
            end: walk.end,
        });
        Self {
            covered,
            by_leaf,
            miss: miss.map(Box::new),
        }
    }

    pub fn is_miss(&self) -> bool {
        self.miss.is_some()
    }
}

/// A chain that is not exact. Each starts with the pc.
pub struct Miss {
    pub truth: Vec<u64>,
    pub ours: Vec<u64>,
    pub end: End,
    pub stock: Vec<u64>,
}

impl Miss {
    /// The length of the true start of `chain`.
    fn agreed(&self, chain: &[u64]) -> usize {
        let pairs = self.truth.iter().zip(chain);
        pairs.take_while(|(a, b)| a == b).count()
    }

    fn is_false(&self, chain: &[u64]) -> bool {
        self.agreed(chain) < chain.len()
    }

    pub fn has_false_frame(&self) -> bool {
        self.is_false(&self.ours)
    }

    pub fn stock_goes_further(&self) -> bool {
        self.agreed(&self.stock) > self.agreed(&self.ours)
    }

    /// Whether the stock walker has the true stack, and we have done worse. It is not asked for the
    /// frames that no frame record leads to, nor blamed for what it makes up in their place.
    pub fn stock_is_right(&self, codes: &Codes) -> bool {
        let only_we_invent = self.has_false_frame() && !self.is_false(&self.stock);
        self.agreed(&self.stock) >= self.within_reach(codes)
            && (self.stock_goes_further() || only_we_invent)
    }

    /// The frames down to the one that has called `main`, or all if there is none. Those beyond are
    /// the C library's and `_start`, which need not have frame pointers.
    fn within_reach(&self, codes: &Codes) -> usize {
        let in_libc = |&&address: &&u64| {
            let code = codes.at(Address(address));
            code.is_some_and(|code| code.file().starts_with("libc.so"))
        };
        let all = self.truth.len();
        match self.truth.iter().rev().skip(1).take_while(in_libc).count() {
            libc if libc + 1 < all => all - libc,
            _ => all,
        }
    }

    /// The last true frame, which is the one that was unwound wrongly.
    pub fn culprit(&self) -> Address {
        Address(self.truth[self.agreed(&self.ours).saturating_sub(1)])
    }

    /// The culprit's function, and where it is in its file.
    pub fn blame(&self, codes: &Codes) -> (String, u64) {
        let address = self.culprit();
        let Some(code) = codes.at(address) else {
            return ("?".into(), address.0);
        };
        let inside = address.minus((self.agreed(&self.ours) > 1).into());
        let function = code.function(inside).unwrap_or("?".into());
        let rule = match code.has_rule(inside) {
            true => "",
            false => ", which has no CFI",
        };
        let name = format!("{function} in {}{rule}", code.file());
        (name, code.offset(address).0)
    }

    /// All of it, with a line for each frame.
    pub fn describe(&self, codes: &Codes) -> String {
        let place = |address: u64| match codes.at(Address(address)) {
            None => format!("{address:#x}"),
            Some(code) => format!(
                "{address:#x} {}+{:#x} {}",
                code.file(),
                code.offset(Address(address)).0,
                code.function(Address(address)).unwrap_or_default()
            ),
        };
        let lines = |chain: &[u64]| {
            let line = |&address: &u64| format!("    {}\n", place(address).trim_end());
            chain.iter().map(line).collect::<String>()
        };
        let compared = |chain: &[u64]| {
            let agreed = self.agreed(chain);
            let (all, rest) = (self.truth.len(), &chain[agreed..]);
            format!(
                "the first {agreed} of {all}, then {} more\n{}",
                rest.len(),
                lines(rest)
            )
        };
        format!(
            "at {}\n  truth:\n{}  ours, ending in {}: {}  stock: {}",
            place(self.truth[0]),
            lines(&self.truth),
            self.end.name(),
            compared(&self.ours),
            compared(&self.stock)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the stock walker is right where we are not, and whether it goes further.
    fn compare(ours: &[u64], stock: &[u64]) -> (bool, bool) {
        let miss = Miss {
            truth: vec![1, 2, 3],
            ours: ours.to_vec(),
            end: End::NoRule,
            stock: stock.to_vec(),
        };
        let is_right = miss.stock_is_right(&Codes::default());
        (is_right, miss.stock_goes_further())
    }

    #[test]
    fn against_the_stock_walker() {
        assert_eq!(compare(&[1, 2], &[1, 2, 3]), (true, true));
        assert_eq!(compare(&[1, 2], &[1, 2, 3, 9]), (true, true));
        assert_eq!(compare(&[1, 2, 3, 9], &[1, 2, 3]), (true, false));
        assert_eq!(compare(&[1, 2, 3, 9], &[1, 2, 3, 9]), (false, false));
        assert_eq!(compare(&[1], &[1, 2]), (false, true));
        assert_eq!(compare(&[1], &[1, 3]), (false, false));
    }
}
