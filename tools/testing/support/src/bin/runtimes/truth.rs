// SPDX-License-Identifier: GPL-2.0

//! Whether a callchain is the true one.

use crate::{
    links::{Link, Links},
    pattern::matches,
    sampler::Sample,
    space::Space,
};

/// Patterns for frames, from the outermost inwards.
pub type Frames = &'static [&'static str];

/// How the true stack is known.
pub enum Truth {
    /// By the returns that follow the sample. Outside them are these frames, which never return.
    Returns(Frames),
    Names(Names),
}

/// A stack is a root, then the start of a chain, then any frames of the runtime whose links hold.
pub struct Names {
    pub root: Frames,
    /// The first alternative of each pattern in the first chain may appear nowhere else.
    pub chains: &'static [Frames],
    /// The roots of the runtime's own threads and stacks.
    pub others: &'static [Frames],
    /// Any thread can run the workload, and on those stacks too.
    pub switches: bool,
    /// The frames whose address the runtime has put on the stack without a call.
    pub planted: &'static str,
    /// The frames that the runtime has pushed on top of interrupted code.
    pub injected: &'static str,
    /// The stubs that jump on to code of their own choosing.
    pub relays: &'static str,
}

#[derive(Clone, Copy)]
pub struct Fault {
    /// The innermost frame whose caller is not the true one.
    pub frame: usize,
    pub what: &'static str,
}

const SHORT: &str = "it stops short";
const LONG: &str = "it goes past the outermost frame";
const WRONG: &str = "its caller is not the true one";

pub struct Verdict {
    pub fault: Option<Fault>,
    /// It is right from the pc to the workload's main loop, whatever comes after.
    pub reaches_loop: bool,
}

pub struct Judge<'a> {
    space: &'a Space,
    truth: &'a Truth,
    links: Links<'a>,
    worker: Option<u32>,
    /// The returns that all samples have in common.
    outer: Vec<u64>,
}

fn fault(frame: usize, what: &'static str) -> Result<(), Fault> {
    Err(Fault { frame, what })
}

impl<'a> Judge<'a> {
    pub fn new(space: &'a Space, truth: &'a Truth, worker: Option<u32>, outer: Vec<u64>) -> Self {
        let relays = match truth {
            Truth::Names(names) => names.relays,
            // That of musl jumps through a register.
            Truth::Returns(_) => "__libc_start_main",
        };
        Self {
            space,
            truth,
            links: Links::new(space, relays),
            worker,
            outer,
        }
    }

    fn is(&self, pattern: &str, chain: &[u64], frame: usize) -> bool {
        matches(pattern, &self.space.frame_name(chain, frame))
    }

    fn is_own(&self, names: &Names, chain: &[u64], frame: usize) -> bool {
        (names.chains[0].iter()).any(|known| self.is(own(known), chain, frame))
    }

    /// The sample's pc, and the returns that were seen after it.
    pub fn seen(&self, sample: &Sample) -> Vec<u64> {
        [&sample.chain[..1], &sample.returns, &self.outer].concat()
    }

    pub fn verdict(&self, sample: &Sample, chain: &[u64]) -> Verdict {
        let (result, main_loop) = match self.truth {
            Truth::Returns(root) => (
                self.by_returns(root, &self.seen(sample), chain),
                Some(sample.returns.len()),
            ),
            Truth::Names(names) => (
                self.by_names(names, sample.tid, chain),
                (0..chain.len()).find(|&frame| self.is(names.chains[0][0], chain, frame)),
            ),
        };
        let fault = result.err();
        Verdict {
            fault,
            reaches_loop: fault.is_none_or(|fault| main_loop.is_some_and(|at| fault.frame >= at)),
        }
    }

    /// Checks that exactly the frames of `root` are outside `chain[inner]`.
    fn root(&self, root: Frames, chain: &[u64], inner: usize) -> Result<(), Fault> {
        for (frame, pattern) in (inner..).zip(root.iter().rev()) {
            if frame + 1 == chain.len() {
                return fault(frame, SHORT);
            }
            if !self.is(pattern, chain, frame + 1) {
                return fault(frame, WRONG);
            }
            self.link(chain, frame)?;
        }
        match inner + root.len() {
            last if last + 1 < chain.len() => fault(last, LONG),
            _ => Ok(()),
        }
    }

    fn link(&self, chain: &[u64], frame: usize) -> Result<Link, Fault> {
        if self.is("make_fcontext", chain, frame + 1) {
            return Ok(Link::Possible);
        }
        if let Truth::Names(names) = self.truth {
            if self.is(names.planted, chain, frame + 1) {
                return Ok(Link::Possible);
            }
            if self.is(names.injected, chain, frame) {
                return Ok(Link::Shown);
            }
        }
        let what = match self.links.above(chain, frame) {
            Link::NoCall => "its return address follows no call",
            Link::LeadsElsewhere => "its caller calls something else",
            link => return Ok(link),
        };
        Err(Fault { frame, what })
    }

    fn by_returns(&self, root: Frames, seen: &[u64], chain: &[u64]) -> Result<(), Fault> {
        match (1..seen.len()).find(|&frame| chain.get(frame) != Some(&seen[frame])) {
            Some(frame) if frame == chain.len() => fault(frame - 1, SHORT),
            Some(frame) => fault(frame - 1, WRONG),
            None => self.root(root, chain, seen.len() - 1),
        }
    }

    /// Checks a stack against one known chain, from the pc outwards.
    fn along(&self, names: &Names, known: Frames, chain: &[u64]) -> Result<(), Fault> {
        // The innermost frame that is in the known chain, and how many of those are outside it.
        let place = |frame| {
            let depth = (known.iter()).position(|pattern| self.is(own(pattern), chain, frame));
            depth.map(|depth| (frame, depth))
        };
        let by_alias = |frame| self.is(known[0], chain, frame).then_some((frame, 0));
        let frames = 0..chain.len();
        let found = (frames.clone().find_map(place)).or_else(|| frames.rev().find_map(by_alias));
        let Some((first, depth)) = found else {
            self.links_up_to(chain, chain.len() - 1)?;
            return fault(chain.len() - 1, "it has none of the workload's frames");
        };
        if let Some(frame) = (0..first).rfind(|&frame| self.is_own(names, chain, frame)) {
            return fault(frame, WRONG);
        }
        // Only the last of the chain makes indirect calls. Behind one, a frame could be missing.
        if self.links_up_to(chain, first)? == Some(Link::Possible) && depth + 1 != known.len() {
            return fault(first - 1, WRONG);
        }
        for (frame, pattern) in (first..).zip(known[..depth].iter().rev()) {
            if frame + 1 == chain.len() {
                return fault(frame, SHORT);
            }
            self.link(chain, frame)?;
            if !self.is(pattern, chain, frame + 1) {
                return fault(frame, WRONG);
            }
        }
        self.root(names.root, chain, first + depth)
    }

    /// Checks the links inside `chain[outer]`, and returns the last.
    fn links_up_to(&self, chain: &[u64], outer: usize) -> Result<Option<Link>, Fault> {
        (0..outer).try_fold(None, |_, frame| self.link(chain, frame).map(Some))
    }

    /// Checks a stack of the runtime's own.
    fn beside(&self, names: &Names, root: Frames, chain: &[u64]) -> bool {
        let mut outer = (0..chain.len()).rev().zip(root);
        chain.len() >= root.len()
            && outer.all(|(frame, pattern)| self.is(pattern, chain, frame))
            && !(0..chain.len()).any(|frame| self.is_own(names, chain, frame))
            && self.links_up_to(chain, chain.len() - 1).is_ok()
    }

    fn by_names(&self, names: &Names, tid: u32, chain: &[u64]) -> Result<(), Fault> {
        if Some(tid) != self.worker
            && (names.others.iter()).any(|root| self.beside(names, root, chain))
        {
            return Ok(());
        }
        let results = (names.chains.iter()).map(|known| self.along(names, known, chain));
        results
            .reduce(|first, other| other.or(first))
            .unwrap_or(Ok(()))
    }
}

/// The name that belongs to one place in a chain. Its alternatives can stand for others too.
fn own(pattern: &str) -> &str {
    pattern.split('|').next().unwrap_or(pattern)
}
