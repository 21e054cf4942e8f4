// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Naming the frames of a stored profile, whose debug files have come since.

use super::{finder::Finder, source::Names};
use crate::{
    code::{Code, MappedBy, MappedFile, Site, Sites},
    origin::Origin,
    profile::{intern, Frame, Map, Profile, Set},
};

/// Gives names to the functions that a profile knows by a build id and an offset, where it can.
pub fn name_later(profile: &mut Profile, finder: &Finder) {
    let mut files = Map::<_, Map<_, _>>::default();
    for (frame, index) in profile.frames.iter().zip(0..) {
        if let Some(offset) = frame
            .unnamed_offset()
            .filter(|_| !frame.build_id.is_empty())
        {
            let indices = files.entry((&frame.file, &frame.build_id)).or_default();
            indices.insert(Site { offset, time: 0 }, index);
        }
    }
    let mut frames: Vec<Frame> = profile.frames.iter().cloned().collect();
    for ((path, build_id), indices) in files {
        let Ok(build_id) = hex::decode(&**build_id) else {
            continue;
        };
        let file = MappedFile {
            path: (**path).into(),
            build_id: Some(build_id),
            ..Default::default()
        };
        let sites = Sites {
            code: Code::File(file),
            mapped_by: MappedBy::default(),
            indices,
            has_ends: false,
        };
        let names = Names::load(
            &sites.code,
            &sites.mapped_by,
            finder,
            &Origin::default(),
            false,
        );
        for (&index, place) in sites.indices.values().zip(names.places(&sites)) {
            // Only the start of the function is known, so there is no line, and nothing inlined.
            if let Some(named) = place.frames.first().filter(|it| !it.is_unnamed()) {
                frames[index as usize].function = named.function.clone();
            }
        }
    }
    let mut distinct = Set::default();
    let indices: Vec<_> = frames.iter().map(|it| intern(&mut distinct, it)).collect();
    profile.replace_frames(distinct, &indices);
}
