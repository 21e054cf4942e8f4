// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What is at each address of an address space.

use std::{collections::BTreeMap, ops::Range};

/// Ranges that do not overlap, by their first addresses, each with its end and a value.
#[derive(Clone)]
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    /// Puts a value, or nothing, in the place of what is at some addresses.
    pub fn replace(&mut self, Range { start, end }: Range<u64>, value: Option<T>) {
        if start >= end {
            return;
        }
        let overlapped = self.0.range(..end).rev().take_while(|(_, it)| it.0 > start);
        let overlapped: Vec<_> = overlapped.map(|(&first, it)| (first, it.clone())).collect();
        for (first, (last, old)) in overlapped {
            self.0.remove(&first);
            self.0
                .extend((first < start).then(|| (first, (start, old.clone()))));
            self.0.extend((last > end).then_some((end, (last, old))));
        }
        self.0.extend(value.map(|value| (start, (end, value))));
    }

    pub fn at(&self, address: u64) -> Option<(Range<u64>, &T)> {
        let (&start, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|it| &it.1)
    }
}

#[cfg(test)]
#[test]
fn a_range_replaces_what_it_overlaps() {
    let mut ranges = Ranges::default();
    ranges.replace(100..200, Some('a'));
    ranges.replace(120..130, Some('b'));
    ranges.replace(190..300, None);
    let found = [119, 120, 130, 189, 190].map(|it| ranges.at(it).map_or(' ', |it| *it.1));
    assert_eq!(found, ['a', 'b', 'a', 'a', ' ']);
}
