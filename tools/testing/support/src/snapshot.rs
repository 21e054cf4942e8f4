// SPDX-License-Identifier: GPL-2.0

//! A task for the unwinder to walk outside the kernel.

use crate::tracee::{Registers, Tracee};
use framewalk_unwind::{
    arch::{Arm, Arm64, Memory, X86, X86_64},
    hosted::Hosted,
    walk::{self, Cache, Epoch, Fallbacks, Observer, Placed},
    Address, End, Machine, Reg, Table, Task,
};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

/// An executable mapping.
#[derive(Clone)]
pub struct Region<'a> {
    pub code: Range<Address>,
    /// The address of offset 0 of its file.
    pub origin: Address,
    pub table: Option<&'a Table<Hosted>>,
}

/// A copy of some memory.
#[derive(Clone, Default)]
pub struct Bytes {
    pub start: Address,
    pub bytes: Vec<u8>,
}

impl Bytes {
    #[inline]
    fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        self.bytes
            .get(address.since(self.start) as usize..)?
            .first_chunk()
            .copied()
    }
}

impl Memory for Bytes {
    #[inline]
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read(address).map(u32::from_le_bytes)
    }

    #[inline]
    fn read_u64(&self, address: Address) -> Option<u64> {
        self.read(address).map(u64::from_le_bytes)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn prefetch(&self, address: Address) {
        use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T0};
        let ahead = self
            .bytes
            .as_ptr()
            .wrapping_add(framewalk_unwind::arch::PREFETCH_DISTANCE);
        let at = ahead.wrapping_add(address.since(self.start) as usize);
        // SAFETY: A prefetch reads nothing and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(at.cast()) };
    }
}

impl Memory for Tracee {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read(address).map(u32::from_le_bytes)
    }

    fn read_u64(&self, address: Address) -> Option<u64> {
        self.read(address).map(u64::from_le_bytes)
    }
}

pub struct Snapshot<'a, M> {
    pub registers: &'a Registers,
    pub memory: &'a M,
    /// In order of address.
    pub regions: &'a [Region<'a>],
    pub initial_sp: Option<Address>,
    /// A number that is the same only while the regions are, and the code of those with a table.
    pub epoch: Option<u64>,
}

impl<M: Memory> Snapshot<'_, M> {
    /// Stores the return addresses in `entries`.
    pub fn walk(
        &self,
        cache: Option<&mut Cache>,
        entries: &mut [u64],
        observer: &mut impl Observer,
    ) -> (usize, End) {
        use framewalk_unwind::walk;
        match self.registers.machine {
            Machine::X86_64 => walk::<X86_64, _>(self, Fallbacks::ALL, cache, entries, observer),
            Machine::X86 => walk::<X86, _>(self, Fallbacks::ALL, cache, entries, observer),
            Machine::Arm64 => walk::<Arm64, _>(self, Fallbacks::ALL, cache, entries, observer),
            Machine::Arm => walk::<Arm, _>(self, Fallbacks::ALL, cache, entries, observer),
        }
    }
}

impl<M: Memory> Memory for Snapshot<'_, M> {
    #[inline]
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.memory.read_u32(address)
    }

    #[inline]
    fn read_u64(&self, address: Address) -> Option<u64> {
        self.memory.read_u64(address)
    }

    #[inline]
    fn prefetch(&self, address: Address) {
        self.memory.prefetch(address);
    }
}

impl<M: Memory> Task for Snapshot<'_, M> {
    type Env = Hosted;

    #[inline]
    fn pc(&self) -> Address {
        self.registers.pc.plus(self.registers.thumb.into())
    }

    #[inline]
    fn register(&self, reg: Reg) -> Option<u64> {
        self.registers.general.get(usize::from(reg.0)).copied()
    }

    #[inline]
    fn mapping(&self, address: Address) -> Option<walk::Region<'_, Hosted>> {
        let region = self.regions.get(
            self.regions
                .partition_point(|region| region.code.end <= address),
        )?;
        let placed = region.table.map(|table| Placed {
            table,
            origin: region.origin,
        });
        (region.code.start <= address).then(|| walk::Region {
            code: region.code.clone(),
            tables: [placed, None],
        })
    }

    #[inline]
    fn epoch(&self) -> Option<Epoch> {
        let process = [1, self.initial_sp.unwrap_or_default().0];
        self.epoch.map(|changes| Epoch { process, changes })
    }

    fn is_constant(&self, address: Address) -> bool {
        self.mapping(address)
            .is_some_and(|region| region.tables[0].is_some())
    }

    fn has_return_probes(&self) -> bool {
        false
    }

    fn initial_sp(&self) -> Option<Address> {
        self.initial_sp
    }
}

impl crate::code::Codes {
    /// An epoch for [`Snapshot`].
    pub fn epoch(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for code in &self.0 {
            let (addresses, origin) = (&code.mapping.addresses, code.mapping.origin());
            [addresses.start.0, addresses.end.0, origin.0].hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The mappings with their tables, which are built if need be.
    pub fn regions(&self) -> Vec<Region<'_>> {
        let codes = self.0.iter();
        codes
            .map(|code| Region {
                code: code.mapping.addresses.clone(),
                origin: code.mapping.origin(),
                table: code.table(),
            })
            .collect()
    }
}
