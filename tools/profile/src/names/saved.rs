// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Naming the files that only `record` can still read, so that its recording can keep the names.

use super::{finder::Finder, kept::is_at_path, source::Names};
use crate::{
    code::{Code, CodeId, SavedNames, Sites},
    origin::Origin,
    profile::{Map, Set},
};

pub fn names_to_save(all: &Map<CodeId, Sites>, finder: &Finder, origin: &Origin) -> SavedNames {
    let (mut saved, mut others) = (SavedNames::default(), Set::default());
    for sites in all.values() {
        let Code::File(mapped) = &sites.code else {
            continue;
        };
        let kept = finder.kept_file(mapped, origin);
        if kept.is_none_or(|file| is_at_path(&file, &mapped.path)) {
            others.insert(mapped.at_any_time());
            continue;
        }
        let names = Names::load(&sites.code, &sites.mapped_by, finder, origin, false);
        let offsets = sites.indices.keys().map(|it| it.offset);
        let frames = names.places(sites, finder).into_iter().map(|it| it.frames);
        saved
            .entry(mapped.at_any_time())
            .or_default()
            .extend(offsets.zip(frames));
    }
    // A file that was rewritten between two mappings must not lend its names to the first.
    saved.retain(|file, _| !others.contains(file));
    saved
}
