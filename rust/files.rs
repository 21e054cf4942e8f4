// SPDX-License-Identifier: GPL-2.0

//! Shared tables: one for each file, made from nothing but that file's bytes.

use crate::{
    heap::{Kernel, Table},
    quota::Held,
    settings::Native,
    state::State,
    sys::{
        file::{self, Name, Stamp},
        gfp,
        mm::Object,
        rcu_map::{InRcu, RcuMap},
        uapi,
    },
    unwind::{self, arch::Arch, elf, Env, FileOffset},
};
use core::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};
use kernel::{fs::File, prelude::*, sync::Arc};

/// The ELF images and failed searches that are remembered for one file.
const IMAGES: usize = 256;

/// An ELF image in a file, or a part of the file in which there is none.
#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) offsets: Range<FileOffset>,
    /// Only a failure that follows from the file's contents is kept.
    pub(crate) table: Result<Arc<Held>>,
}

/// A file as it was at some time. Private tables point to it, to know the file again.
pub(crate) struct Version {
    /// The same for all versions of a file, and never for two files.
    pub(crate) file: u64,
    pub(crate) name: Name,
    stamp: Stamp,
    stale: AtomicBool,
}

impl Version {
    fn new(file: Option<u64>, name: Name, stamp: Stamp) -> Result<Arc<Self>> {
        let file = file.map_or_else(|| Kernel::fresh_keys(1), Ok)?;
        let stale = AtomicBool::new(false);
        Ok(Arc::new(
            Self {
                file,
                name,
                stamp,
                stale,
            },
            gfp(),
        )?)
    }

    /// Whether the file has been seen to change.
    #[inline]
    pub(crate) fn is_stale(&self) -> bool {
        self.stale.load(Ordering::Relaxed)
    }

    /// Notes whether the file has changed, and returns whether it is still this version.
    fn check(&self, stamp: Stamp) -> bool {
        if self.stamp != stamp {
            self.stale.store(true, Ordering::Relaxed);
        }
        !self.is_stale()
    }
}

/// What is known of a file or a vDSO.
pub(crate) struct Entry {
    pub(crate) version: Arc<Version>,
    pub(crate) images: KVec<Image>,
}

impl Entry {
    fn new(version: Arc<Version>, images: &[Image], more: Option<Image>) -> Result<Arc<Self>> {
        let mut all =
            KVec::with_capacity(images.len().saturating_add(more.is_some().into()), gfp())?;
        all.extend_from_slice(images, gfp())?;
        all.extend_from_slice(more.as_slice(), gfp())?;
        Ok(Arc::new(
            Self {
                version,
                images: all,
            },
            gfp(),
        )?)
    }

    /// The images that have a part in `offsets`.
    pub(crate) fn images_in(&self, offsets: Range<FileOffset>) -> impl Iterator<Item = &Image> {
        let overlaps = move |image: &&Image| {
            image.offsets.start < offsets.end && offsets.start < image.offsets.end
        };
        self.images.iter().filter(overlaps)
    }

    /// Whether there is nothing more to learn about `offsets`.
    fn settles(&self, offsets: Range<FileOffset>) -> bool {
        let within = |image: &Image| {
            image.offsets.start <= offsets.start && offsets.end <= image.offsets.end
        };
        self.images.len() >= IMAGES
            || self
                .images_in(offsets.clone())
                .any(|image| image.table.is_ok() || within(image))
    }
}

/// The vDSOs of 64-bit and of 32-bit tasks.
pub(crate) struct Vdsos(RcuMap<Entry, 4>);

impl Vdsos {
    pub(crate) fn new() -> Result<Self> {
        RcuMap::new().map(Self)
    }

    /// Adds the vDSO `object`, unless it is known.
    pub(crate) fn add(&self, object: Object, build: impl Fn() -> Result<Image>) -> Result {
        let entry = || {
            let mut name = Name::default();
            name.path.extend_from_slice(b"[vdso]", gfp())?;
            let version = Version::new(None, name, Stamp::default())?;
            Entry::new(version, &[], Some(build()?))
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

/// Finds and compiles the image among the `mapped` bytes of `source`. `hold` pays for the table.
pub(crate) fn build_image(
    source: &(impl elf::Source + ?Sized),
    mapped: Range<FileOffset>,
    reach: u64,
    options: unwind::Options<'_>,
    hold: impl FnOnce(Table) -> Result<Arc<Held>>,
) -> Result<Image> {
    let built = elf::Image::<Kernel>::find(source, &mapped, reach)
        .and_then(|image| Ok((image.range(), image.compile(source, options)?)));
    let (offsets, table) = match built {
        Ok((offsets, table)) => (offsets, Ok(hold(table)?)),
        Err(error) if error.is_transient() => return Err(error.into()),
        Err(error) => (mapped, Err(error.into())),
    };
    Ok(Image { offsets, table })
}

/// A file, up to the size that it had when its stamp was taken.
struct Contents<'a>(&'a File, u64);

impl elf::Source for Contents<'_> {
    fn size(&self) -> u64 {
        self.1
    }

    fn read(&self, mut offset: FileOffset, mut buffer: &mut [u8]) -> unwind::error::Result {
        while !buffer.is_empty() {
            Kernel::pause()?;
            let count = file::read(self.0, offset.0, buffer)
                .ok()
                .filter(|&count| count != 0);
            let count = count.ok_or(unwind::Error::Io)?;
            buffer = buffer.get_mut(count..).unwrap_or_default();
            offset = offset.plus(count as u64);
        }
        Ok(())
    }
}

impl State {
    /// What is known of the object that a mapping maps. Any context.
    #[inline]
    pub(crate) fn entry<'a>(&'a self, object: Object, rcu: InRcu<'a>) -> Option<&'a Arc<Entry>> {
        if object == Object::ANONYMOUS {
            return None;
        }
        let vdso = || self.vdsos.0.get(object.key(), rcu);
        self.files.get(object, rcu).or_else(vdso)
    }

    /// Retires the tables of a file that has changed. Returns whether [`Self::load_file`] has work
    /// to do for a new mapping. Does not sleep.
    #[inline(never)]
    pub(crate) fn check_file(
        &self,
        file: &File,
        mapped: Range<FileOffset>,
        attached: bool,
    ) -> bool {
        let stamp = Stamp::of(file);
        self.files.with_mapped(file, |entry| match entry {
            Some(entry) if !entry.version.check(stamp) => true,
            Some(entry) => attached && !entry.settles(mapped),
            None => attached,
        })
    }

    /// The entry for the present version of `file`. Older tables go.
    pub(crate) fn refresh_file(&self, file: &File) -> Result<Arc<Entry>> {
        self.files.update(file, |old| {
            let stamp = Stamp::of(file);
            match old {
                Some(old) if old.version.check(stamp) => Ok(old.clone()),
                _ => {
                    let number = old.map(|old| old.version.file);
                    Entry::new(Version::new(number, Name::of(file)?, stamp)?, &[], None)
                }
            }
        })
    }

    /// Builds the table for the `mapped` part of `file`, unless there is one.
    ///
    /// Tasks that race each build their own, and the first to finish wins. So nobody waits for a
    /// build that another cgroup throttles, or for a read that stalls.
    pub(crate) fn load_file(&self, file: &File, mapped: Range<FileOffset>) -> Result {
        let entry = self.refresh_file(file)?;
        if entry.settles(mapped.clone()) || self.settings.formats.is_empty() {
            return Ok(());
        }
        let version = &entry.version;
        // A JIT's file has no header to find, and many mappings.
        let mut failures = entry.images.iter().filter(|image| image.table.is_err());
        let reach = if failures.nth(3).is_none() {
            elf::SEARCH_BYTES
        } else {
            0
        };
        let contents = Contents(file, version.stamp.size);
        let options = self.settings.options(false);
        let image = build_image(&contents, mapped.clone(), reach, options, |table| {
            self.hold(table)
        });
        self.count_build(image.as_ref().is_ok_and(|image| image.table.is_ok()));
        let image = image?;

        self.files.update(file, |now| {
            // What was read of a file that has changed meanwhile may be of neither version.
            let now = now
                .filter(|now| Arc::ptr_eq(&now.version, version) && version.check(Stamp::of(file)));
            match now.ok_or(EAGAIN)? {
                now if now.settles(mapped.clone()) => Ok(now.clone()),
                now => Entry::new(version.clone(), &now.images, Some(image.clone())),
            }
        })?;
        Ok(())
    }
}
