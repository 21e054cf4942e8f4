// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names that the module has sent, and the stacks that are made of them.

use crate::{
    function::{parts, Function},
    order::{arrange, List},
    runtime::Runtime,
};
use framewalk_profile::{
    languages::{LanguageStacks, StackId},
    profile::{Frame, Name},
};
use framewalk_unwind::recipe;
use rustc_hash::FxHashMap;

/// The module sends a name again after 66 s, if it is still in use. In nanoseconds.
const LIFE: u64 = 200_000_000_000;
/// A program can make up names without end. Past this many bytes, all are forgotten.
const MAX_BYTES: usize = 48 << 20;

struct Known {
    /// The innermost first.
    functions: Vec<Function>,
    sent_at: u64,
    /// For each position that has been seen, the indices of its frames, the outermost first.
    frames: FxHashMap<u32, Box<[u32]>>,
}

/// The list was incomplete or inconsistent.
#[derive(Debug)]
pub struct Dropped;

#[derive(Default)]
pub struct Names {
    known: FxHashMap<u64, Known>,
    bytes: usize,
    /// The entries of the last stack, as far as they had names, each with the stack that it ends.
    /// The next is likely to start the same way.
    last: Vec<((u32, recipe::Frame), StackId)>,
}

impl Names {
    /// Takes the parts that `hash` stands for. `time` is in nanoseconds.
    pub fn add(&mut self, runtime: &Runtime, hash: u64, bytes: &[u8], time: u64) {
        if let Some(known) = self.known.get_mut(&hash) {
            known.sent_at = time;
        } else if let Some(functions) = parts(bytes).and_then(|it| (runtime.decoder)(&it)) {
            if self.bytes > MAX_BYTES {
                *self = Self::default();
            }
            let known = Known {
                functions,
                sent_at: time,
                frames: FxHashMap::default(),
            };
            self.bytes += known.bytes();
            self.known.insert(hash, known);
        }
    }

    /// Adds the stack of one sample to `stacks`.
    pub fn stack(
        &mut self,
        runtime: &Runtime,
        list: &List<'_>,
        stacks: &mut LanguageStacks,
    ) -> Result<StackId, Dropped> {
        let arranged = arrange(list).ok_or(Dropped)?;
        if arranged.iter().all(|it| it.1.name == 0) {
            return Ok(StackId::NONE);
        }
        let same = self
            .last
            .iter()
            .zip(&arranged)
            .take_while(|(old, new)| old.0 == **new)
            .count();
        self.last.truncate(same);
        let (mut stack, mut is_named) = (self.last.last().map_or(StackId::NONE, |it| it.1), true);
        let file = || Name::from(format!("[{}]", runtime.language));
        for &(depth, listed) in &arranged[same..] {
            let (position, stand_in);
            let frames = match self.known.get_mut(&listed.name) {
                _ if listed.name == 0 => &[][..],
                Some(Known {
                    functions, frames, ..
                }) => {
                    position = listed.position;
                    let frame = |(index, function): (usize, &Function)| {
                        let is_inlined = index != 0;
                        stacks.frame(&Frame {
                            is_inlined,
                            ..function.frame(position, &file())
                        })
                    };
                    let new = || functions.iter().rev().enumerate().map(frame).collect();
                    frames.entry(position).or_insert_with(new)
                }
                None => {
                    is_named = false;
                    let (function, file) = (file(), file());
                    stand_in = [stacks.frame(&Frame {
                        function,
                        file,
                        ..Default::default()
                    })];
                    &stand_in
                }
            };
            stack = stacks.push(stack, depth, frames);
            self.last
                .extend(is_named.then_some(((depth, listed), stack)));
        }
        Ok(stack)
    }

    /// Forgets the names that are not in use at this time, and all that was added to any stacks.
    pub fn sweep(&mut self, now: u64) {
        self.last.clear();
        self.known.retain(|_, known| {
            known.frames = FxHashMap::default();
            now.saturating_sub(known.sent_at) < LIFE
        });
        self.bytes = self.known.values().map(Known::bytes).sum();
    }
}

impl Known {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.functions.iter().map(Function::bytes).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::function::Lines;
    use framewalk_unwind::{recipe::Outcome, End};

    /// A runtime whose names are one part, which is the function's.
    fn runtime() -> Runtime {
        let decode =
            |parts: &[&[u8]]| Some(vec![Function::in_file(parts[0], b"", 1, Lines::Always(1))]);
        Runtime {
            name: "Toy 1.0".into(),
            language: "Toy",
            recipe: Vec::new(),
            decoder: Box::new(decode),
        }
    }

    fn send(names: &mut Names, hash: u64, name: &[u8; 8]) {
        names.add(&runtime(), hash, &[8u64.to_le_bytes(), *name].concat(), 0);
    }

    /// The functions of a sample in which the name with the hash 2 has called that with 1.
    fn functions(names: &mut Names, stacks: &mut LanguageStacks) -> String {
        let frame = |(name, native)| recipe::Frame {
            name,
            position: 0,
            native,
        };
        let list = List {
            outcome: Outcome::Whole,
            frames: &[(1, 0), (2, 1)].map(frame),
            natives: 2,
            end: End::Complete,
            anchor: None,
        };
        let stack = names.stack(&runtime(), &list, stacks).unwrap();
        Vec::from_iter(stacks.frames_of(stack).iter().map(|it| &*it.function)).join(";")
    }

    #[test]
    fn a_name_that_comes_late_replaces_its_stand_in() {
        let (mut names, mut stacks) = Default::default();
        send(&mut names, 1, b"function");
        assert_eq!(functions(&mut names, &mut stacks), "[Toy];function");
        send(&mut names, 2, b"toplevel");
        assert_eq!(functions(&mut names, &mut stacks), "toplevel;function");
    }

    #[test]
    fn after_a_sweep_nothing_refers_to_the_old_stacks() {
        let mut names = Names::default();
        send(&mut names, 1, b"function");
        send(&mut names, 2, b"toplevel");
        for (now, expected) in [
            (0, "toplevel;function"),
            (LIFE - 1, "toplevel;function"),
            (LIFE, "[Toy];[Toy]"),
        ] {
            names.sweep(now);
            assert_eq!(functions(&mut names, &mut Default::default()), expected);
        }
    }
}
