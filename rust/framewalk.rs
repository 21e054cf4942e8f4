// SPDX-License-Identifier: GPL-2.0

//! Unwinds user stacks for perf, BPF and ftrace, without frame pointers.
//!
//! Imports point one way, from left to right, and no files form a circle:
//!
//! ```text
//! events -> ioctl, sample -> state -> process -> tables -> settings, env, epoch -> sys -> unwind
//! ```

#![deny(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod env;
mod epoch;
mod events;
mod ioctl;
mod process;
mod sample;
mod settings;
mod state;
#[allow(unsafe_code)]
mod sys;
mod tables;
// The same files make a cargo crate, which has more users.
#[allow(dead_code, unreachable_pub, unused_imports)]
#[path = "unwind/lib.rs"]
mod unwind;

use kernel::{prelude::*, sync::Arc};
use process::attachment::Holder;
use state::ModuleState;
use sys::{gfp, registration::Registration};

module! {
    type: Framewalk,
    name: "framewalk",
    authors: ["The framewalk project"],
    description: "Unwinds user stacks from SFrame, DWARF CFI and ARM EHABI",
    license: "GPL",
    params: {
        attach_all: bool {
            default: false,
            description: "Build tables for every process in the system",
        },
        eh_frame: bool {
            default: true,
            description: "Use .eh_frame",
        },
        sframe: bool {
            default: true,
            description: "Use SFrame",
        },
        debug_frame: bool {
            default: true,
            description: "Use .debug_frame",
        },
        ehabi: bool {
            default: true,
            description: "Use ARM exception tables",
        },
        frame_pointer: bool {
            default: cfg!(CONFIG_FRAMEWALK_FRAME_POINTER),
            description: "Follow frame pointers where there is no rule",
        },
        leaf: bool {
            default: true,
            description: "Look for the caller of a leaf that has neither rule nor frame pointer",
        },
        code: bool {
            default: true,
            description: "Read rules from the instructions of code that has none",
        },
        min_stack_kb: u32 {
            default: if cfg!(CONFIG_ARM) { 5 } else { 6 },
            description: "Kernel stack that must be free to unwind an unusual frame, in KiB",
        },
        max_process_kb: u32 {
            default: 256 << 10,
            description: "Limit on the private tables of a process, in KiB",
        },
        max_user_kb: u32 {
            default: u32::MAX,
            description: "Limit on a user's tables and builds, in KiB (default: by memory)",
        },
        max_total_kb: u32 {
            default: u32::MAX,
            description: "Limit on all tables and builds, in KiB (default: by memory)",
        },
        max_wait_ms: u32 {
            default: 2000,
            description: "How long a new mapping waits for its table, in milliseconds",
        },
    },
}

struct Framewalk {
    backend: Registration<ModuleState>,
    state: Arc<ModuleState>,
}

impl Framewalk {
    /// It is not inlined, which keeps its locals off the stack while the vDSO is compiled.
    #[inline(never)]
    fn register() -> Result<Self> {
        let state = Arc::new(ModuleState::new(settings::Settings::load()?)?, gfp())?;
        let backend = Registration::new(state.clone())?;
        Ok(Self { backend, state })
    }

    /// It is not inlined, for the stack's sake too.
    #[inline(never)]
    fn attach_all(&self) {
        self.state.cpus.keep_readings();
        if let Err(error) = self.state.attach(None, Holder::Lasting) {
            pr_notice!("some running processes have no tables: {:?}\n", error);
        }
    }
}

impl kernel::Module for Framewalk {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let this = Self::register()?;
        // From here on other tasks can be inside the module, so loading it must not fail.
        this.backend.commit();
        if module_parameters::attach_all.value() {
            this.attach_all();
        }
        Ok(this)
    }
}
