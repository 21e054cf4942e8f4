// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What has been read from code, failures too. It outlasts epochs: an entry is good for as long as
//! the code that it rests on is unchanged, and each use checks that.

use super::{
    address::Address,
    code::{Footprint, PackedRule, Reading},
    table::Step,
    Task,
};

const ENTRIES: usize = 2048;
/// The places among which an entry can be. Their keys fill a cache line.
const WAYS: usize = 8;
/// The least code on each side of a return address on which a kept frame record rests.
const AROUND_CALL: u64 = 16;

/// What was asked of the code.
#[derive(Clone, Copy)]
pub(super) struct Question {
    /// With its Thumb bit.
    pub(super) pc: Address,
    pub(super) pc_is_exact: bool,
    /// The rule was looked for from the function's entry, and not forward from the pc.
    pub(super) from_entry: bool,
}

impl Question {
    /// The rule that the code from `pc` on gives.
    #[inline(always)]
    pub(super) fn forward(pc: Address, pc_is_exact: bool) -> Self {
        Self {
            pc,
            pc_is_exact,
            from_entry: false,
        }
    }

    /// The key, which is never 0, and the seed of the digest. Both depend on the process: its code
    /// is its own to forge, and must not decide another's stacks.
    #[inline(always)]
    fn hashes(&self, task: &impl Task) -> Option<(u64, u64)> {
        let [mm, birth] = task.epoch()?.process;
        let kind = (u64::from(self.from_entry) << 1) | u64::from(self.pc_is_exact);
        let mixed = (mm.wrapping_add(birth.rotate_left(32)) ^ ((self.pc.0 << 2) | kind))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some((mixed.max(1), birth ^ mm.rotate_left(17)))
    }
}

/// What is known of a rule that was read.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Answer {
    pub(super) reading: Reading,
    /// All the code that was read is in the pc's region.
    pub(super) stays_in_region: bool,
    /// It was read for this very pc, and not for one that the code runs on to.
    pub(super) is_of_this_pc: bool,
    /// From the pc to the other end of the path, if that is a table's rule or the function's entry.
    pub(super) to_other_end: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Kept {
    digest: u64,
    /// The short form of the rule, once a walk has verified it.
    pub(super) step: Step,
    /// Unless it is 0, that holds only for a frame whose record is so many bytes above sp.
    pub(super) record_distance: u16,
    pub(super) footprint: Footprint,
    /// If not, the search has failed, and the next two mean nothing.
    pub(super) has_rule: bool,
    pub(super) answer: Answer,
    pub(super) rule: PackedRule,
}

/// The rules that were read from code. Its bytes may all be zero.
#[repr(C)]
pub struct Readings {
    keys: [[u64; WAYS]; ENTRIES / WAYS],
    kept: [[Kept; WAYS]; ENTRIES / WAYS],
    /// Chooses the victim when all ways are taken.
    misses: usize,
}

#[inline(always)]
fn set_of(key: u64) -> usize {
    (key >> const { 64 - (ENTRIES / WAYS).ilog2() }) as usize
}

impl Kept {
    const FAILURE: Self = Self {
        digest: 0,
        step: Step::SLOW,
        record_distance: 0,
        footprint: Footprint::EMPTY,
        has_rule: false,
        answer: Answer {
            reading: Reading::PLAIN,
            stays_in_region: false,
            is_of_this_pc: false,
            to_other_end: 0,
        },
        rule: PackedRule::ZEROS,
    };
}

impl Readings {
    pub(super) const EMPTY: Self = Self {
        keys: [[0; WAYS]; ENTRIES / WAYS],
        kept: [[Kept::FAILURE; WAYS]; ENTRIES / WAYS],
        misses: 0,
    };

    /// Where the entry for `question` is, if its code is as it was.
    #[inline(never)]
    fn find(&self, task: &impl Task, question: &Question) -> Option<(usize, usize)> {
        let (key, seed) = question.hashes(task)?;
        let way = self
            .keys
            .get(set_of(key))?
            .iter()
            .position(|&it| it == key)?;
        let kept = self.kept.get(set_of(key))?.get(way)?;
        (kept.footprint.holds(task, question.pc, seed, kept.digest)).then_some((set_of(key), way))
    }

    #[inline(always)]
    pub(super) fn get(&self, task: &impl Task, question: &Question) -> Option<&Kept> {
        let (set, way) = self.find(task, question)?;
        self.kept.get(set)?.get(way)
    }

    /// Lets the fast path repeat the entry for `question`, in this short form.
    pub(super) fn confirm(
        &mut self,
        task: &impl Task,
        question: &Question,
        step: Step,
    ) -> Option<()> {
        let (set, way) = self.find(task, question)?;
        let kept = self.kept.get_mut(set)?.get_mut(way)?;
        (kept.step, kept.record_distance) = (step, 0);
        Some(())
    }

    /// Lets the fast path follow the frame record for `question`, where that is `distance` above
    /// sp. This takes the place of a rule, so the code is not searched while it is there.
    #[inline(never)]
    pub(super) fn confirm_record(
        &mut self,
        task: &impl Task,
        question: &Question,
        step: Step,
        distance: u64,
    ) -> Option<()> {
        let distance = u16::try_from(distance).ok().filter(|&it| it != 0)?;
        let mut footprint = Footprint::EMPTY;
        footprint.add(
            question.pc.minus(AROUND_CALL),
            question.pc.plus(AROUND_CALL),
        );
        let kept = self.add(task, question, &footprint)?;
        (kept.step, kept.record_distance) = (step, distance);
        Some(())
    }

    /// Makes an entry for `question` that rests on `footprint`, and says that the search has
    /// failed.
    #[inline(never)]
    pub(super) fn add(
        &mut self,
        task: &impl Task,
        question: &Question,
        footprint: &Footprint,
    ) -> Option<&mut Kept> {
        let (key, seed) = question.hashes(task)?;
        let digest = footprint.digest(task, question.pc, seed)?;
        let keys = self.keys.get_mut(set_of(key))?;
        self.misses = self.misses.wrapping_add(1);
        // Running frames are at a new pc in most samples, and must not push all callers out.
        let victim = match question.pc_is_exact {
            true => self.misses % (WAYS / 2),
            false => self.misses % WAYS,
        };
        let way_with = |key: u64| keys.iter().position(|&it| it == key);
        let way = way_with(key).or_else(|| way_with(0)).unwrap_or(victim);
        *keys.get_mut(way)? = key;
        let kept = self.kept.get_mut(set_of(key))?.get_mut(way)?;
        *kept = Kept {
            digest,
            footprint: *footprint,
            ..Kept::FAILURE
        };
        Some(kept)
    }
}
