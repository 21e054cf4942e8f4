// SPDX-License-Identifier: GPL-2.0

//! The tables of the vDSOs of 64-bit and of 32-bit tasks.

use crate::{
    entry::{Entry, Image},
    quota::User,
    settings::Native,
    sys::{
        file::{Name, Stamp},
        gfp,
        mm::Object,
        rcu_map::{InRcu, RcuMap},
        uapi,
    },
    unwind::arch::Arch,
    version::Version,
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Vdsos(RcuMap<Entry, 4>);

impl Vdsos {
    pub(crate) fn new() -> Result<Self> {
        RcuMap::new().map(Self)
    }

    /// Any context.
    #[inline]
    pub(crate) fn get<'a>(&'a self, object: Object, rcu: InRcu<'a>) -> Option<&'a Arc<Entry>> {
        self.0.get(object.key(), rcu)
    }

    /// Adds the vDSO `object`, unless it is known.
    pub(crate) fn add(&self, object: Object, build: impl Fn() -> Result<Image>) -> Result {
        let entry = || {
            let mut name = Name::default();
            name.path.extend_from_slice(b"[vdso]", gfp())?;
            let blank = Entry::blank(
                None,
                Version::new(None, name)?,
                Stamp::default(),
                User::ROOT,
            );
            let image = build()?;
            blank.changed(|entry| entry.add_image(image))
        };
        let known_or_new = |known: Option<&Arc<Entry>>| known.cloned().map_or_else(entry, Ok);
        self.0.update(object.key(), known_or_new).map(drop)
    }

    pub(crate) fn for_each(&self, f: impl FnMut(&Entry) -> Result) -> Result {
        self.0.for_each(f)
    }

    /// `FRAMEWALK_KERNEL_NO_VDSO_RULES`, if that of 64-bit tasks has none.
    pub(crate) fn kernel_flags(&self) -> u32 {
        let has_rules = |image: &Image| {
            image.table.as_ref().is_ok_and(|held| {
                held.table.machine() == Native::MACHINE && held.table.summary().formats != 0
            })
        };
        let mut flags = uapi::FRAMEWALK_KERNEL_NO_VDSO_RULES;
        let _ = self.for_each(|entry| {
            if entry.images.iter().any(has_rules) {
                flags = 0;
            }
            Ok(())
        });
        flags
    }
}
