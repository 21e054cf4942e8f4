// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Naming the frames of a stored profile, whose debug files have come since.

use super::{finder::Finder, source::Names};
use crate::{
    code::{Code, MappedBy, MappedFile, Site, Sites},
    origin::Origin,
    profile::{Frame, Map, Profile, Set},
};

/// For each file and build id, the indices of the frames at each offset that may gain something.
fn lacking<'a>(
    profile: &'a Profile,
    finder: &Finder,
) -> Map<(&'a str, &'a str), Map<u64, Vec<usize>>> {
    let instruction = |it: &'a Frame| Some((&*it.build_id, it.position?.offset));
    let inlined = profile.frames.iter().filter(|it| it.is_inlined);
    let has_inlined: Set<_> = inlined.filter_map(instruction).collect();
    let mut files = Map::<_, Map<_, Vec<_>>>::default();
    for (index, frame) in profile.frames.iter().enumerate() {
        let lacks = frame.is_unnamed() || (finder.wants_inlined && frame.source.is_empty());
        let known =
            instruction(frame).filter(|it| lacks && !it.0.is_empty() && !has_inlined.contains(it));
        if let Some((build_id, offset)) = known {
            let offsets = files.entry((&*frame.file, build_id)).or_default();
            offsets.entry(offset).or_default().push(index);
        }
    }
    files
}

/// Gives names, lines and inlined functions to the frames that have a build id and a position,
/// where their files can be found.
pub fn name_later(profile: &mut Profile, finder: &Finder) {
    let mut frames: Vec<_> = profile.frames.iter().map(|it| vec![it.clone()]).collect();
    for ((path, build_id), offsets) in lacking(profile, finder) {
        let Ok(build_id) = hex::decode(build_id) else {
            continue;
        };
        let sites = Sites {
            code: Code::File(MappedFile {
                path: path.into(),
                build_id: Some(build_id),
                ..Default::default()
            }),
            mapped_by: MappedBy::default(),
            indices: offsets
                .keys()
                .map(|&offset| Site { offset, time: 0 })
                .zip(0..)
                .collect(),
            has_ends: false,
        };
        let names = Names::load(
            &sites.code,
            &sites.mapped_by,
            finder,
            &Origin::default(),
            false,
        );
        if matches!(names, Names::Missing(_)) {
            continue;
        }
        for (indices, place) in offsets.values().zip(names.places(&sites, finder)) {
            // The debug file may have been there then, and be gone now.
            let is_named = place.frames.first().is_some_and(|it| !it.is_unnamed());
            for &index in indices {
                if is_named || profile.frames[index].is_unnamed() {
                    frames[index].clone_from(&place.frames);
                }
            }
        }
    }
    for frame in frames
        .iter_mut()
        .flatten()
        .filter(|_| !finder.wants_positions)
    {
        frame.position = None;
    }
    profile.replace_frames(frames);
}
