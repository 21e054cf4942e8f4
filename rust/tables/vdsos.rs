// SPDX-License-Identifier: GPL-2.0

//! The tables of the vDSOs of native and of 32-bit tasks.

use super::{
    entry::{FileEntry, Part},
    quota::User,
    version::Version,
};
use crate::{
    epoch,
    settings::Native,
    sys::{
        file::{Name, Stamp},
        gfp,
        mm::Object,
        rcu_map::{InRcu, RcuMap},
        uapi,
    },
    unwind::arch::Arch,
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Vdsos(RcuMap<FileEntry, 4>);

impl Vdsos {
    pub(crate) fn new() -> Result<Self> {
        RcuMap::new().map(Self)
    }

    /// Any context.
    #[inline]
    pub(crate) fn get<'a>(&'a self, object: Object, rcu: InRcu<'a>) -> Option<&'a Arc<FileEntry>> {
        self.0.get(object.key(), rcu)
    }

    /// Adds the vDSO `object`, unless it is known.
    pub(crate) fn add(&self, object: Object, build: impl Fn() -> Result<Part>) -> Result {
        let entry = || {
            let mut name = Name::default();
            name.path.extend_from_slice(b"[vdso]", gfp())?;
            let blank = FileEntry::blank(
                None,
                Version::new(None, name)?,
                Stamp::default(),
                User::ROOT,
            );
            let part = build()?;
            blank.changed(|entry| entry.add_part(part))
        };
        if self.0.get_owned(object.key()).is_none() && self.0.insert(object.key(), entry()?)? {
            epoch::advance_all();
        }
        Ok(())
    }

    pub(crate) fn for_each(&self, f: impl FnMut(&FileEntry) -> Result) -> Result {
        self.0.for_each(f)
    }

    /// `FRAMEWALK_KERNEL_NO_VDSO_RULES`, if that of the kernel's own instruction set has none.
    pub(crate) fn kernel_flags(&self) -> u32 {
        let has_rules = |part: &Part| {
            part.table.as_ref().is_ok_and(|charged| {
                charged.table.machine() == Native::MACHINE && charged.table.summary().formats != 0
            })
        };
        let mut flags = uapi::FRAMEWALK_KERNEL_NO_VDSO_RULES;
        let _ = self.for_each(|entry| {
            if entry.parts.iter().any(has_rules) {
                flags = 0;
            }
            Ok(())
        });
        flags
    }
}
