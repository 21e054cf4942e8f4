// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Naming all the code of a recording, several files at a time.

use super::{finder::Finder, source::Names};
use crate::{
    code::{CodeId, Place, Sites},
    origin::Origin,
    profile::{Map, Set},
};
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

/// The files that are read at once. Each can have much debug information.
const THREADS: usize = 4;
/// The files that are warned of by name.
const WARNINGS: usize = 5;

/// The places of all sites of a recording.
pub fn name_all(
    all: &Map<CodeId, Sites>,
    finder: &Finder,
    origin: &Origin,
    warn: &mut dyn FnMut(String),
) -> Vec<Vec<Place>> {
    let next = AtomicUsize::new(0);
    let name_next = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let (_, sites) = all.get_index(index)?;
        let names = Names::load(
            &sites.code,
            &sites.mapped_by,
            finder,
            origin,
            sites.has_ends,
        );
        Some((index, names.places(sites, finder), names.into_warning()))
    };
    let mut named: Vec<_> = thread::scope(|scope| {
        let work = || std::iter::from_fn(name_next).collect::<Vec<_>>();
        let threads = [(); THREADS].map(|()| scope.spawn(work));
        let join = |it: thread::ScopedJoinHandle<'_, _>| {
            it.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().flat_map(join).collect()
    });
    named.sort_by_key(|it| it.0);

    let warnings = named
        .iter()
        .filter_map(|it| it.2.as_ref())
        .filter(|_| finder.wants_names);
    let warnings: Set<_> = warnings.collect();
    warnings
        .iter()
        .take(WARNINGS)
        .for_each(|&it| warn(it.clone()));
    if let more @ 1.. = warnings.len().saturating_sub(WARNINGS) {
        warn(format!("{more} more files have no names"));
    }
    named.into_iter().map(|it| it.1).collect()
}
