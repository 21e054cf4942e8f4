// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The runtimes that are known.

mod cpython;
mod hotspot;
mod php;
mod ruby;
mod v8;

use crate::{
    image::Image,
    runtime::{Family, Found, Runtime},
};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

const FAMILIES: [Family; 5] = [
    cpython::FAMILY,
    hotspot::FAMILY,
    v8::FAMILY,
    ruby::FAMILY,
    php::FAMILY,
];

/// The runtime in a program or a library for x86-64 or arm64, if it has one.
pub fn recognise(file: &File) -> Option<Found> {
    let image = Image::open(file, &FAMILIES.map(|it| it.symbol))?;
    let family = FAMILIES
        .iter()
        .find(|it| image.symbol(it.symbol).is_some())?;
    let name =
        (family.version)(&image).unwrap_or_else(|| format!("a runtime for {}", family.language));
    Some(match (family.describe)(&image) {
        None => Found::Unknown(name),
        Some((recipe, decoder)) => Found::Known(Runtime {
            name,
            language: family.language,
            recipe,
            decoder,
        }),
    })
}

/// The commands that run them.
pub fn programs() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|it| it.program)
}

/// If `program` has the name of a runtime's command: the files that may hold that runtime.
pub fn files_near(program: &Path) -> Vec<PathBuf> {
    let Ok(program) = program.canonicalize() else {
        return Vec::new();
    };
    let starts = |path: &Path, start: &str| {
        let name = path.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(start.as_bytes())
    };
    let Some(family) = FAMILIES.iter().find(|it| starts(&program, it.program)) else {
        return Vec::new();
    };
    let prefix = program.ancestors().nth(2).unwrap_or(&program);
    let triple = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let directories = ["lib", "lib64", "lib/server", &triple].map(|it| prefix.join(it));
    let entries = directories
        .iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let files = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_file()));
    let libraries = files
        .map(|it| it.path())
        .filter(|it| starts(it, family.library));
    libraries.chain([program.clone()]).collect()
}
