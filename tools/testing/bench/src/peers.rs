// SPDX-License-Identifier: GPL-2.0

//! The unwinders that are compared, behind one interface. All read the same copies of the stacks.

mod libdw;
mod libunwind;

use crate::stacks::{Module, Stack, Workload};
use framehop::{
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
    ExplicitModuleSectionInfo, Unwinder as _,
};
use framewalk::Address;
use framewalk_testing::snapshot::{Bytes, Region, Snapshot};
use framewalk_unwind::{
    arch::{Memory, X86_64},
    walk::{Cache, Fallbacks},
};
use object::{Object, ObjectSection};

pub use self::{libdw::Libdw, libunwind::Libunwind};

pub trait Unwinder {
    /// Stores the return addresses of the workload's `index`th stack, and counts them.
    fn walk(&mut self, index: usize, stack: &Stack, entries: &mut [u64]) -> usize;
}

/// A section's link-time addresses and its contents.
fn section<'a>(module: &'a Module, name: &str) -> Option<(std::ops::Range<u64>, &'a [u8])> {
    let file = object::File::parse(&*module.bytes).ok()?;
    let section = file.section_by_name(name)?;
    Some((
        section.address()..section.address() + section.size(),
        section.data().ok()?,
    ))
}

pub struct Framewalk<'a>(Vec<Region<'a>>, Box<Cache>);

impl<'a> Framewalk<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self(
            workload.modules.iter().map(Module::region).collect(),
            Box::new(Cache::EMPTY),
        )
    }
}

impl Unwinder for Framewalk<'_> {
    fn walk(&mut self, _: usize, stack: &Stack, entries: &mut [u64]) -> usize {
        let task = Snapshot {
            registers: &stack.registers,
            memory: &stack.memory,
            regions: &self.0,
            initial_sp: None,
            epoch: Some(0),
        };
        framewalk_unwind::walk::<X86_64, _>(
            &task,
            Fallbacks::ALL,
            Some(&mut self.1),
            entries,
            &mut (),
        )
        .0
    }
}

pub struct Framehop<'a>(UnwinderX86_64<&'a [u8]>, CacheX86_64);

impl<'a> Framehop<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let mut unwinder = UnwinderX86_64::new();
        for module in &workload.modules {
            let (eh_frame_svma, eh_frame) = section(module, ".eh_frame").unzip();
            let (eh_frame_hdr_svma, eh_frame_hdr) = section(module, ".eh_frame_hdr").unzip();
            let code = module.code();
            let base_svma = module.binary.code()[0].address.0;
            let sections = ExplicitModuleSectionInfo {
                base_svma,
                eh_frame_svma,
                eh_frame,
                eh_frame_hdr_svma,
                eh_frame_hdr,
                ..Default::default()
            };
            unwinder.add_module(framehop::Module::new(
                module.path.clone(),
                code.start.0..code.end.0,
                code.start.0,
                sections,
            ));
        }
        Self(unwinder, CacheX86_64::new())
    }
}

impl Unwinder for Framehop<'_> {
    fn walk(&mut self, _: usize, stack: &Stack, entries: &mut [u64]) -> usize {
        let (pc, general) = (stack.registers.pc.0, &stack.registers.general);
        let mut read = |address| stack.memory.read_u64(Address(address)).ok_or(());
        let mut frames = self.0.iter_frames(
            pc,
            UnwindRegsX86_64::new(pc, general[7], general[6]),
            &mut self.1,
            &mut read,
        );
        let _ = frames.next();
        entries
            .iter_mut()
            .map_while(|entry| frames.next().ok()?.map(|frame| *entry = frame.address()))
            .count()
    }
}

/// The limit: the same frames with frame records, and nothing checked but the bounds of the copy.
pub struct FramePointers(Vec<Bytes>);

impl FramePointers {
    pub fn new(workload: &Workload, chains: &[Vec<u64>]) -> Self {
        let with_records = |(stack, chain): (&Stack, &Vec<u64>)| {
            let start = stack.memory.start;
            let size = (stack.memory.bytes.len() / chain.len().max(1) / 16 * 16).clamp(16, 112);
            let mut bytes = Vec::new();
            for (i, ra) in chain.iter().enumerate() {
                let next = if i + 1 < chain.len() {
                    start.0 + (bytes.len() + size) as u64
                } else {
                    0
                };
                bytes.extend([next, *ra].map(u64::to_le_bytes).concat());
                bytes.resize(bytes.len() + size - 16, 0);
            }
            Bytes { start, bytes }
        };
        Self(
            workload
                .stacks
                .iter()
                .zip(chains)
                .map(with_records)
                .collect(),
        )
    }
}

impl Unwinder for FramePointers {
    fn walk(&mut self, index: usize, _: &Stack, entries: &mut [u64]) -> usize {
        let memory = &self.0[index];
        let mut fp = memory.start;
        let step = |entry: &mut u64| {
            *entry = memory.read_u64(fp.plus(8))?;
            fp = Address(memory.read_u64(fp)?);
            Some(())
        };
        entries.iter_mut().map_while(step).count()
    }
}
