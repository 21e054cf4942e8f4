// SPDX-License-Identifier: GPL-2.0

//! Walking a stack.
//!
//! This runs in NMI, on 8 KiB of stack that it shares with perf and BPF. It allocates nothing,
//! takes no lock, and every loop is bounded by the size of the callchain.
//!
//! Nearly every frame needs only pc, sp and fp, and `fast` follows just those. Any other frame
//! goes to `slow`, and if it has no rule, on to `fallback`. When one needs a register that the
//! fast path did not follow, the stack is unwound again from the top, in full.

mod cache;
mod fallback;
mod fast;
mod frame;
mod regions;
mod slow;

pub use self::cache::Cache;
use self::{fast::Cursor, frame::Frame, regions::Regions, slow::Walker};
use super::{
    address::{self, Address},
    arch::{self, Arch, Memory},
    env::{self, Env},
    machine::{self, Reg},
    rule::{self, Format},
    table::{self, Table},
};
use core::ops::Range;

/// A table, and the address at which its file offset 0 would be.
pub struct Placed<'a, E: Env> {
    /// The table.
    pub table: &'a Table<E>,
    /// The address of offset 0. It can have wrapped.
    pub origin: Address,
}

impl<E: Env> Clone for Placed<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E: Env> Copy for Placed<'_, E> {}

/// A range of executable memory throughout which the same tables apply.
pub struct Mapping<'a, E: Env> {
    /// The range.
    pub code: Range<Address>,
    /// Its tables. The second serves where the first has no rule.
    pub tables: [Option<Placed<'a, E>>; 2],
}

/// The task whose stack is walked.
pub trait Task: Memory {
    /// Where its tables live.
    type Env: Env;

    /// Its pc, with the lowest bit set in Thumb state.
    fn pc(&self) -> Address;

    /// One of its general registers, or [`Reg::VG`].
    fn register(&self, reg: Reg) -> Option<u64>;

    /// The executable mapping that holds `address`.
    fn mapping(&self, address: Address) -> Option<Mapping<'_, Self::Env>>;

    /// The bits of a code address that pointer authentication leaves alone.
    fn code_mask(&self) -> u64 {
        u64::MAX
    }

    /// The return address that a return probe has replaced with `ra`, or else `ra`. `slot` is one
    /// word below the caller's sp.
    fn unprobed(&self, ra: Address, _slot: Address) -> Address {
        ra
    }

    /// The sp with which the program started.
    fn initial_sp(&self) -> Option<Address> {
        None
    }

    /// Whether the pc is known to be at the first instruction of a function.
    fn at_function_start(&self) -> bool {
        false
    }

    /// Whether the walker's own stack has the 3 KiB or so that the less common frames take. If not,
    /// the walk ends at the first of them with [`End::DepthLimit`].
    fn has_room(&self) -> bool {
        true
    }
}

/// How a frame was unwound, numbered as in the ioctl ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// By a rule from `.eh_frame`.
    EhFrame,
    /// By a rule from `.sframe`.
    SFrame,
    /// By a rule from `.debug_frame`.
    DebugFrame,
    /// By a rule from ARM's exception tables.
    Ehabi,
    /// By its frame pointer.
    FramePointer,
    /// As a signal frame that has no rule.
    Signal,
    /// As a leaf with neither rule nor frame pointer, on the evidence of the stack.
    Leaf,
}

impl Method {
    /// Every method, in the order of its number.
    pub const ALL: [Self; 7] = [
        Self::EhFrame,
        Self::SFrame,
        Self::DebugFrame,
        Self::Ehabi,
        Self::FramePointer,
        Self::Signal,
        Self::Leaf,
    ];

    /// The name that users see.
    pub const fn name(self) -> &'static str {
        match self {
            Self::EhFrame => Format::EhFrame.name(),
            Self::SFrame => Format::SFrame.name(),
            Self::DebugFrame => Format::DebugFrame.name(),
            Self::Ehabi => Format::Ehabi.name(),
            Self::FramePointer => "frame_pointer",
            Self::Signal => "signal",
            Self::Leaf => "leaf",
        }
    }
}

impl From<Format> for Method {
    #[inline]
    fn from(format: Format) -> Self {
        match format {
            Format::EhFrame => Self::EhFrame,
            Format::SFrame => Self::SFrame,
            Format::DebugFrame => Self::DebugFrame,
            Format::Ehabi => Self::Ehabi,
        }
    }
}

/// Why a walk ended, numbered as in the ioctl ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It reached the outermost frame.
    Complete,
    /// The callchain is full, or the walker's own stack nearly is.
    DepthLimit,
    /// The code has neither a rule nor a frame pointer.
    NoRule,
    /// Its rule has no closed form, and it has no frame pointer.
    UnsupportedRule,
    /// Its rule needs a register that a callee's did not restore.
    LostRegister,
    /// The stack is not in memory.
    UnreadableStack,
    /// The caller's sp is misaligned or makes no progress.
    BadSp,
    /// The return address is not in executable memory.
    BadPc,
}

impl End {
    /// Every reason, in the order of its number.
    pub const ALL: [Self; 8] = [
        Self::Complete,
        Self::DepthLimit,
        Self::NoRule,
        Self::UnsupportedRule,
        Self::LostRegister,
        Self::UnreadableStack,
        Self::BadSp,
        Self::BadPc,
    ];

    /// The name that users see.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::DepthLimit => "depth_limit",
            Self::NoRule => "no_rule",
            Self::UnsupportedRule => "unsupported_rule",
            Self::LostRegister => "lost_register",
            Self::UnreadableStack => "unreadable_stack",
            Self::BadSp => "bad_sp",
            Self::BadPc => "bad_pc",
        }
    }
}

/// What the walk may do where code has no rule.
#[derive(Clone, Copy, Debug)]
pub struct Fallbacks {
    /// Use [`Method::FramePointer`].
    pub frame_pointer: bool,
    /// Use [`Method::Leaf`].
    pub leaf: bool,
}

impl Fallbacks {
    /// Everything.
    pub const ALL: Self = Self {
        frame_pointer: true,
        leaf: true,
    };
}

/// Hears how the frames of a walk were unwound.
pub trait Observer {
    /// The next `count` return addresses were found by `method`.
    fn frames(&mut self, method: Method, count: usize);
}

impl Observer for () {
    fn frames(&mut self, _method: Method, _count: usize) {}
}

/// The callchain so far.
struct Chain<'a, O> {
    entries: &'a mut [u64],
    len: usize,
    observer: &'a mut O,
}

impl<O: Observer> Chain<'_, O> {
    #[inline]
    fn push(&mut self, ra: Address, method: Method) -> Result<(), End> {
        *self.entries.get_mut(self.len).ok_or(End::DepthLimit)? = ra.0;
        self.len = self.len.wrapping_add(1);
        self.observer.frames(method, 1);
        Ok(())
    }
}

/// Stores the return addresses of `task`'s frames in `entries`, innermost first. Returns how many
/// there are, and why there are no more.
///
/// Every address is in an executable mapping. `cache` makes the walk faster, and can be shared
/// between all tasks, one walk at a time.
#[inline]
pub fn walk<A: Arch, T: Task>(
    task: &T,
    fallbacks: Fallbacks,
    mut cache: Option<&mut Cache>,
    entries: &mut [u64],
    observer: &mut impl Observer,
) -> (usize, End) {
    let mut chain = Chain {
        entries,
        len: 0,
        observer,
    };
    let mut regions = Regions::<A, T>::new(task);
    let mut cursor = Cursor::top::<A>(task);
    let end = match fast::run(&mut regions, cache.as_deref_mut(), &mut cursor, &mut chain) {
        // The slow path can get past a stopped function whose rule is wrong.
        Err(end) if end != End::BadPc || chain.len != 0 => end,
        _ if !task.has_room() => End::DepthLimit,
        _ => finish(&mut regions, fallbacks, cache, cursor, &mut chain),
    };
    (chain.len, end)
}

/// Goes on from the first frame that the fast path could not unwind.
#[inline(never)]
fn finish<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    fallbacks: Fallbacks,
    mut cache: Option<&mut Cache>,
    cursor: Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> End {
    let mut walker = Walker::new(regions, fallbacks);
    let mut frame = Frame::top::<A>(walker.task());
    if chain.len != 0 {
        frame.follow::<A>(&cursor);
    }
    // A register that the fast path has not followed is found by walking again from the top. After
    // a few such replays the fast path stays off, which keeps the walk linear.
    let mut replays = 3u8;

    loop {
        let mut step = walker.step(&mut frame);
        if step == Err(End::LostRegister) && frame.partial {
            step = walker.replay(&mut frame, chain.len);
            replays = replays.saturating_sub(1);
        }
        if let Err(end) = step.and_then(|method| chain.push(frame.pc, method)) {
            return end;
        }

        let (Some(mut cursor), depth) = (frame.cursor::<A>().filter(|_| replays != 0), chain.len)
        else {
            continue;
        };
        if let Err(end) = fast::run(walker.regions, cache.as_deref_mut(), &mut cursor, chain) {
            return end;
        }
        if chain.len != depth {
            frame.follow::<A>(&cursor);
        }
    }
}
