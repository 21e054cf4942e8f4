// SPDX-License-Identifier: GPL-2.0

//! The current task as a walk sees it, in any context up to NMI.

use super::{
    mm::{MappedRange, MmId},
    rcu_map::InRcu,
    registers::Registers,
    shim,
    user::narrow,
};
use crate::unwind::{arch::Memory, walk::Epoch, Address, End, FileOffset, Reg};
use core::{cell::Cell, mem::MaybeUninit, ops::Range};

/// What the kernel has found out about a task whose stack it wants.
pub(super) struct WalkRequest {
    /// Its `struct pt_regs`.
    pub(super) regs: *const Registers,
    pub(super) compat: bool,
    pub(super) at_function_start: bool,
    pub(super) may_fault: bool,
}

/// One request for a user stack.
///
/// # Invariants
///
/// It exists only inside [`serve`]: under RCU, with preemption and page faults
/// off, in a task that has an mm. Its raw pointer keeps it from leaving that task.
pub(crate) struct Sample<'a> {
    regs: &'a Registers,
    context: &'a shim::framewalk_context,
    ip: Address,
    compat: bool,
    at_function_start: bool,
    may_fault: bool,
    /// The address of the last read that failed.
    fault: Cell<Address>,
    /// A read has met a page that NUMA balancing or the like has hidden. More will follow, so the
    /// page tables are asked first, which is cheaper than a fault.
    has_met_hidden_page: Cell<bool>,
    /// An address under it is a user's. It is 0 if memory must be read by the shims.
    peek_mask: Cell<u64>,
}

/// What the tracepoint tells of a walk.
pub(crate) struct Trace<'a> {
    pub(crate) end: End,
    pub(crate) frames: usize,
    pub(crate) methods: &'a [u8],
    pub(crate) ip: Address,
    pub(crate) path: &'a [u8],
    pub(crate) offset: FileOffset,
}

/// Has `walk` add the return addresses to `entries`, whose first is the pc already. Returns the
/// length of the callchain, or the address that must be faulted in first.
///
/// # Safety
///
/// The caller runs under RCU, with preemption and page faults off, in a task that has an mm.
/// `request` has that task's registers.
#[inline(always)]
pub(super) unsafe fn serve(
    request: WalkRequest,
    entries: &mut [u64],
    walk: impl FnOnce(&Sample<'_>, &mut [u64]) -> Result<usize, Address>,
) -> Result<usize, Address> {
    let Some((pc, callers)) = entries.split_first_mut() else {
        return Ok(0);
    };
    let mut context = MaybeUninit::uninit();
    // SAFETY: By the safety requirements the task has an mm, and cannot move to another CPU. The
    // shim fills in every field.
    let context = unsafe {
        shim::framewalk_get_context(context.as_mut_ptr(), request.regs.cast_mut().cast());
        context.assume_init_ref()
    };
    if !context.is_loaded {
        return Ok(1);
    }
    let true_regs = context.regs.cast_const().cast::<Registers>();
    // SAFETY: Both point to the current task's registers or to this CPU's copy of them, and what
    // could write either has been interrupted.
    let regs = unsafe { true_regs.as_ref().unwrap_or(&*request.regs) };
    if true_regs != request.regs {
        *pc = if true_regs.is_null() { 0 } else { regs.pc() };
    }
    // INVARIANT: By the safety requirements.
    let sample = Sample {
        regs,
        context,
        ip: Address(*pc),
        compat: request.compat,
        at_function_start: request.at_function_start,
        may_fault: request.may_fault,
        fault: Cell::new(Address(0)),
        has_met_hidden_page: Cell::new(false),
        peek_mask: Cell::new(context.peek_mask),
    };
    let count = walk(&sample, callers)?.min(callers.len());
    Ok(sample.chain_length(count))
}

impl Sample<'_> {
    #[inline]
    pub(crate) fn rcu(&self) -> InRcu<'_> {
        // SAFETY: By the type invariants.
        unsafe { InRcu::assume() }
    }

    #[inline]
    pub(super) fn cpu_memory(&self) -> *const () {
        self.context.cpu.cast()
    }

    /// Whether an NMI has come before the kernel's entry code had saved the registers. Then those
    /// of this sample are an earlier entry's, and even its pc is left out of the callchain.
    #[inline]
    pub(crate) fn lacks_registers(&self) -> bool {
        cfg!(CONFIG_X86_64) && self.context.regs.is_null()
    }

    /// Whether the task is between two programs, so that its registers belong to no stack.
    #[inline]
    pub(crate) fn is_in_exec(&self) -> bool {
        self.context.is_in_exec
    }

    /// The length of a callchain that has the pc and so many `callers`.
    #[inline]
    pub(crate) fn chain_length(&self, callers: usize) -> usize {
        callers.wrapping_add(usize::from(!self.lacks_registers()))
    }

    #[inline]
    pub(crate) fn mm(&self) -> MmId {
        MmId(self.context.mm.addr())
    }

    /// What names the address space for good.
    #[inline]
    pub(crate) fn process(&self) -> [u64; 2] {
        // An x86 process can run the same mapping as 32-bit and as 64-bit code, by other rules.
        let birth = self.context.birth ^ (u64::from(self.is_compat()) << 63);
        [self.mm().0 as u64, birth]
    }

    /// That, and how often its mappings have changed.
    #[inline]
    pub(crate) fn epoch(&self) -> Option<Epoch> {
        self.context.counts_changes.then_some(Epoch {
            process: self.process(),
            changes: self.context.changes.into(),
        })
    }

    /// Whether it takes a change of the mappings to write to the one at `address`.
    #[inline]
    pub(crate) fn is_read_only(&self, address: Address) -> bool {
        self.vma(address, shim::FRAMEWALK_VMA_READ_ONLY).is_some()
    }

    /// Whether the task runs 32-bit code on a 64-bit kernel.
    #[inline]
    pub(crate) fn is_compat(&self) -> bool {
        cfg!(CONFIG_COMPAT) && self.compat
    }

    /// The pc, with the lowest bit set in Thumb state.
    #[inline]
    pub(crate) fn pc(&self) -> Address {
        self.ip.plus(self.regs.is_thumb(self.compat).into())
    }

    /// A register by its DWARF number.
    #[inline]
    pub(crate) fn register(&self, reg: Reg, compat: bool) -> Option<u64> {
        self.regs.get(reg, compat)
    }

    #[inline]
    pub(crate) fn thread_pointer(&self) -> u64 {
        // SAFETY: The shim only reads a register or a field of the current task.
        unsafe { shim::framewalk_thread_pointer() }
    }

    #[inline]
    pub(crate) fn at_function_start(&self) -> bool {
        self.at_function_start
    }

    #[inline]
    pub(crate) fn initial_sp(&self) -> Address {
        Address(self.context.initial_sp)
    }

    #[inline]
    pub(crate) fn code_mask(&self) -> u64 {
        if cfg!(CONFIG_ARM64_PTR_AUTH) {
            self.context.code_mask
        } else {
            u64::MAX
        }
    }

    /// The last address that could not be read, if the kernel can fault it in and ask again.
    #[inline]
    pub(crate) fn curable_fault(&self) -> Option<Address> {
        Some(self.fault.get()).filter(|fault| self.may_fault && fault.0 != 0)
    }

    /// Whether the kernel's stack has room for the common frames, and a page fault on top.
    #[inline]
    pub(crate) fn has_least_stack(&self) -> bool {
        self.context.has_least_stack
    }

    /// Whether so many bytes are free on the kernel's stack, be it a task's or an interrupt's.
    #[inline]
    pub(crate) fn has_stack(&self, bytes: usize) -> bool {
        // SAFETY: By the type invariants, page faults are off.
        unsafe { shim::framewalk_has_stack(bytes) }
    }

    /// The mapping that holds `address`, if it has this one of `FRAMEWALK_VMA_*`.
    #[inline]
    fn vma(&self, address: Address, property: u32) -> Option<MappedRange> {
        let mut raw = shim::framewalk_mapping::default();
        // SAFETY: By the type invariants this runs under RCU, in a task with an mm.
        let properties = unsafe { shim::framewalk_vma_at(narrow(address.0), &mut raw) };
        (properties & property != 0).then(|| MappedRange::from_raw(&raw))
    }

    /// The executable mapping that holds `address`. A device's memory is never code.
    #[inline]
    pub(crate) fn mapping(&self, address: Address) -> Option<MappedRange> {
        self.vma(address, shim::FRAMEWALK_VMA_CODE)
    }

    /// The mapping that holds `address`, if it is not executable but could be a JIT's code that is
    /// writable for a moment. The stack of a thread other than the first looks the same.
    #[inline]
    pub(crate) fn writable_mapping(&self, address: Address) -> Option<Range<Address>> {
        Some(
            self.vma(address, shim::FRAMEWALK_VMA_MAY_BE_CODE)?
                .addresses,
        )
    }

    /// Nanoseconds on this CPU's clock, which is perf's default one.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        // SAFETY: The shim only reads a clock that is safe in NMI.
        unsafe { shim::framewalk_nanoseconds(false) }
    }

    #[inline]
    pub(crate) fn has_return_probes(&self) -> bool {
        self.context.has_return_probes
    }

    /// The return address that a uretprobe has replaced with `ra`, or else `ra`.
    #[inline]
    pub(crate) fn unprobed(&self, ra: Address, slot: Address) -> Address {
        if !self.context.has_return_probes {
            return ra;
        }
        let (ra, slot) = (narrow(ra.0), narrow(slot.0));
        // SAFETY: By the type invariants this runs under RCU, in a task with an mm.
        let real = unsafe { shim::framewalk_return_address(ra, slot) };
        Address(real as u64)
    }

    /// Whether the tracepoint is on.
    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.context.tracing
    }

    /// Fires the tracepoint.
    pub(crate) fn trace(&self, trace: &Trace<'_>) {
        let raw = shim::framewalk_trace {
            ip: trace.ip.0,
            offset: trace.offset.0,
            path: trace.path.as_ptr(),
            methods: trace.methods.as_ptr(),
            path_length: trace.path.len() as u32,
            method_count: trace.methods.len() as u32,
            frames: trace.frames as u32,
            end: trace.end as u32,
        };
        // SAFETY: Each pointer is valid for the length beside it.
        unsafe { shim::framewalk_trace_walk(&raw) };
    }

    /// Reads `size` bytes. `plainly` does so through the task's own mapping.
    #[inline(always)]
    fn read(
        &self,
        address: Address,
        size: u32,
        plainly: impl Fn(usize) -> shim::framewalk_word,
    ) -> Option<u64> {
        if !self.has_met_hidden_page.get() {
            let word = plainly(narrow(address.0));
            if word.valid != 0 {
                return Some(word.value);
            }
        }
        self.read_hidden(address, size)
    }

    #[cold]
    #[inline(never)]
    #[cfg_attr(CONFIG_ARM, allow(unused_variables))]
    fn read_hidden(&self, address: Address, size: u32) -> Option<u64> {
        #[cfg(not(CONFIG_ARM))]
        // SAFETY: By the type invariants this runs under RCU with page faults off, in a task with
        // an mm. The shims check the address.
        unsafe {
            let at = narrow(address.0);
            if self.has_met_hidden_page.get() || shim::framewalk_is_hidden(at, size) {
                self.has_met_hidden_page.set(true);
                self.peek_mask.set(0);
                let word = shim::framewalk_read_hidden(at, size);
                if word.valid != 0 {
                    return Some(word.value);
                }
            }
        }
        self.fault.set(address);
        None
    }
}

impl Memory for Sample<'_> {
    #[inline(always)]
    fn read_u32(&self, address: Address) -> Option<u32> {
        // SAFETY: The shim checks the address, and by the type invariants a fault does not sleep.
        let word = self.read(address, 4, |at| unsafe { shim::framewalk_read_u32(at) });
        word.map(|value| value as u32)
    }

    #[inline(always)]
    fn read_u64(&self, address: Address) -> Option<u64> {
        // SAFETY: The shim checks the address, and by the type invariants a fault does not sleep.
        self.read(address, 8, |at| unsafe { shim::framewalk_read_u64(at) })
    }

    #[inline(always)]
    fn can_peek(&self) -> bool {
        !cfg!(CONFIG_X86_64) || self.peek_mask.get() != 0
    }

    #[cfg(all(CONFIG_X86_64, not(debug_assertions)))]
    #[inline(always)]
    fn peeking<P: crate::unwind::arch::Peeker>(&self, peeker: P) -> P::Output {
        match self.peek_mask.get() {
            0 => peeker.run(&super::peek::Closed),
            // SAFETY: By the type invariants page faults are off, and the mask is the shim's.
            mask => unsafe { super::peek::run(mask, peeker) },
        }
    }
}
