// SPDX-License-Identifier: GPL-2.0

//! What Kconfig and the module's parameters have chosen.

use crate::{
    env::Kernel,
    module_parameters as parameters,
    sys::{gfp, memory, task},
    unwind::{arch, limits, walk::Fallbacks, Env, Format, Method, Options},
};
use kernel::prelude::*;

/// The kernel's own instruction set.
#[cfg(CONFIG_X86_64)]
pub(crate) type Native = arch::X86_64;
#[cfg(CONFIG_ARM64)]
pub(crate) type Native = arch::Arm64;
#[cfg(CONFIG_ARM)]
pub(crate) type Native = arch::Arm;

/// The instruction set of 32-bit tasks.
#[cfg(CONFIG_X86_64)]
pub(crate) type Compat = arch::X86;
#[cfg(any(CONFIG_ARM, CONFIG_ARM64))]
pub(crate) type Compat = arch::Arm;

const DEFAULT_UNWINDER: &[u8] = if cfg!(CONFIG_FRAMEWALK_UNWINDER_FRAME_POINTER) {
    b"frame_pointer"
} else if cfg!(CONFIG_FRAMEWALK_UNWINDER_SFRAME) {
    b"sframe"
} else {
    b"eh_frame"
};

pub(crate) struct Settings {
    /// The formats that are on, the preferred one first.
    pub(crate) formats: KVec<Format>,
    pub(crate) fallbacks: Fallbacks,
    reads_code: bool,
    pub(crate) min_stack_bytes: usize,
    /// In `SET_SECTIONS`, whose scratch memory counts against no quota.
    pub(crate) max_section_bytes: u64,
    pub(crate) max_process_bytes: usize,
    pub(crate) max_user_bytes: usize,
    pub(crate) max_total_bytes: usize,
    pub(crate) max_wait_ms: u64,
}

impl Settings {
    pub(crate) fn load() -> Result<Self> {
        let given = Some(task::unwinder_parameter().to_bytes()).filter(|name| !name.is_empty());
        let order: &[Format] = match given.unwrap_or(DEFAULT_UNWINDER) {
            b"eh_frame" => &Format::ALL,
            b"sframe" => &[
                Format::SFrame,
                Format::EhFrame,
                Format::DebugFrame,
                Format::Ehabi,
            ],
            b"frame_pointer" => &[],
            _ => {
                pr_err!("unwinder must be eh_frame, sframe or frame_pointer\n");
                return Err(EINVAL);
            }
        };

        let mut formats = KVec::new();
        for &format in order {
            let wanted = match format {
                Format::EhFrame => &parameters::eh_frame,
                Format::SFrame => &parameters::sframe,
                Format::DebugFrame => &parameters::debug_frame,
                Format::Ehabi => &parameters::ehabi,
            };
            if wanted.value() && Kernel::decodes(format) {
                formats.push(format, gfp())?;
            }
        }

        let bytes = |kb: u32| (kb as usize).saturating_mul(1 << 10);
        // No cgroup pays for shared tables, so by default they must leave the machine its memory.
        let limit = |kb: u32, most: usize, share_of_memory: usize| match kb {
            u32::MAX => most.min(share_of_memory),
            kb => bytes(kb),
        };
        let memory = memory::total_bytes();
        Ok(Self {
            fallbacks: Fallbacks {
                frame_pointer: parameters::frame_pointer.value(),
                leaf: parameters::leaf.value() && !formats.is_empty(),
            },
            reads_code: parameters::code.value() && !formats.is_empty(),
            formats,
            min_stack_bytes: bytes(parameters::min_stack_kb.value()),
            max_section_bytes: match cfg!(target_pointer_width = "64") {
                true => limits::SECTION_BYTES,
                false => limits::SECTION_BYTES.min(memory as u64 / 32),
            },
            max_process_bytes: bytes(parameters::max_process_kb.value()),
            max_user_bytes: limit(parameters::max_user_kb.value(), 512 << 20, memory / 16),
            max_total_bytes: limit(parameters::max_total_kb.value(), 2 << 30, memory / 4),
            max_wait_ms: parameters::max_wait_ms.value().into(),
        })
    }

    /// Without the Kconfig option, this keeps the reader out of the module.
    #[inline]
    pub(crate) fn reads_code(&self) -> bool {
        cfg!(CONFIG_FRAMEWALK_CODE) && self.reads_code
    }

    pub(crate) fn options(&self, strict: bool) -> Options<'_> {
        let formats = &self.formats;
        Options { formats, strict }
    }

    pub(crate) fn uses(&self, method: Method) -> bool {
        match method {
            Method::FramePointer => self.fallbacks.frame_pointer,
            Method::Leaf => self.fallbacks.leaf,
            Method::Code => self.reads_code(),
            Method::Signal => true,
            _ => self.formats.iter().any(|&format| method == format.into()),
        }
    }
}
