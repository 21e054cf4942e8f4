// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which code is at an address, in each process and in the kernel, as the records tell it.

use super::{
    codes::{Codes, KERNEL, UNKNOWN},
    ranges::Ranges,
    tasks::{Mapping, Program, Tasks},
};
use crate::{
    code::{is_anonymous, Code, CodeId, MappedBy, MappedFile, RunningProcess},
    origin::RecordedKernel,
    profile::{file_name, name},
};
use byteorder::{LittleEndian, ReadBytesExt};
use linux_perf_data::linux_perf_event_reader::{
    constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER},
    CpuMode, EventRecord, Mmap2FileId, RecordType,
};
use std::{ffi::OsStr, io, ops::Range, os::unix::ffi::OsStrExt, sync::Arc};

/// `PERF_RECORD_MISC_FORK_EXEC`: perf has made up this fork.
const MISC_FORK_EXEC: u16 = 1 << 13;
/// `PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER`.
const KSYMBOL_UNREGISTER: u16 = 1;

#[derive(Default)]
pub struct Memory {
    pub tasks: Tasks,
    pub codes: Codes,
    pub kernel: RecordedKernel,
    /// The code that the kernel has generated.
    kernel_symbols: Ranges<CodeId>,
    /// How often anything here may have changed.
    changes: u32,
}

struct NewMapping {
    pid: i32,
    mode: CpuMode,
    addresses: Range<u64>,
    offset: u64,
    file: MappedFile,
}

impl Memory {
    /// Whether its records come from the kernel as they are made.
    pub fn is_live(&self) -> bool {
        self.codes.recorded.is_none()
    }

    /// Takes any record but a sample.
    pub fn take(&mut self, record: &EventRecord<'_>, misc: u16, time: u64) -> io::Result<()> {
        self.changes = self.changes.wrapping_add(1);
        let file = |path: &[u8]| MappedFile {
            path: OsStr::from_bytes(path).into(),
            ..Default::default()
        };
        match record {
            EventRecord::Comm(comm) => {
                if comm.is_execve {
                    self.tasks.exec(comm.pid, time);
                }
                self.tasks.rename(comm.pid, comm.tid, &comm.name.as_slice());
            }
            EventRecord::Fork(task) => self.tasks.fork(task, misc & MISC_FORK_EXEC != 0, time),
            EventRecord::Exit(task) => self.tasks.exit(task.pid, task.tid, time),
            EventRecord::Mmap(map) if map.is_executable => {
                let mapping = NewMapping {
                    pid: map.pid,
                    mode: map.cpu_mode,
                    addresses: map.address..map.address.saturating_add(map.length),
                    offset: map.page_offset,
                    file: file(&map.path.as_slice()),
                };
                self.map(mapping, time);
            }
            EventRecord::Mmap2(map)
                if map.protection & libc::PROT_EXEC as u32 != 0
                    || map.cpu_mode == CpuMode::Kernel =>
            {
                let mut file = file(&map.path.as_slice());
                match &map.file_id {
                    Mmap2FileId::BuildId(id) if !id.is_empty() => file.build_id = Some(id.clone()),
                    Mmap2FileId::InodeAndVersion(it) if it.inode != 0 => {
                        file.inode = Some((it.inode, it.inode_generation))
                    }
                    _ => {}
                }
                let mapping = NewMapping {
                    pid: map.pid,
                    mode: map.cpu_mode,
                    addresses: map.address..map.address.saturating_add(map.length),
                    offset: map.page_offset,
                    file,
                };
                self.map(mapping, time);
            }
            EventRecord::Raw(raw) if raw.record_type == RecordType::KSYMBOL => {
                self.take_kernel_symbol(&raw.data.as_slice())?
            }
            _ => {}
        }
        Ok(())
    }

    fn take_kernel_symbol(&mut self, mut body: &[u8]) -> io::Result<()> {
        let (start, length) = (
            body.read_u64::<LittleEndian>()?,
            body.read_u32::<LittleEndian>()?,
        );
        let (_kind, flags) = (
            body.read_u16::<LittleEndian>()?,
            body.read_u16::<LittleEndian>()?,
        );
        let symbol = body.split(|&byte| byte == 0).next().unwrap_or_default();
        let code = (flags & KSYMBOL_UNREGISTER == 0)
            .then(|| self.codes.id(Code::KernelSymbol(name(symbol))));
        self.kernel_symbols
            .replace(start..start.saturating_add(length.into()), code);
        Ok(())
    }

    fn map(&mut self, mapping: NewMapping, time: u64) {
        let NewMapping {
            pid,
            mode,
            addresses,
            offset,
            file,
        } = mapping;
        let path = file.path.as_os_str().as_bytes();
        if let Some(symbol) = path.strip_prefix(b"[kernel.kallsyms]") {
            self.kernel.text = Some((addresses, name(symbol), offset));
            self.kernel.build_id = file.build_id.or(self.kernel.build_id.take());
            return;
        }
        if mode == CpuMode::Kernel {
            // perf gives the module's file, or else its name in brackets.
            let path = name(path);
            let module = file_name(&path).split(".ko").next().unwrap_or_default();
            let module = module.trim_matches(['[', ']']).replace('-', "_");
            self.kernel.modules.push((addresses, module.into()));
            return;
        }
        if mode != CpuMode::User {
            return;
        }
        let code = match path {
            b"[vdso]" => {
                let is_32_bit = addresses.end >> 32 == 0;
                Some((self.codes.id(Code::Vdso { is_32_bit }), 0))
            }
            _ if is_anonymous(path) && !self.codes.is_elf(&file) => None,
            [b'[', ..] => Some((UNKNOWN, 0)),
            _ => Some((self.codes.file_id(file, time), offset)),
        };
        let mapping = code.map(|(code, offset)| Mapping {
            origin: addresses.start.wrapping_sub(offset),
            code,
        });
        Arc::make_mut(&mut self.tasks.program(pid).mappings).replace(addresses, mapping);
    }

    /// Learns of a process that no record has told of, as it is at some time.
    pub fn discover(&mut self, process: &RunningProcess, time: u64) {
        self.changes = self.changes.wrapping_add(1);
        let pid = process.pid;
        self.tasks.set_threads(pid, &process.threads);
        if !process.name.is_empty() {
            self.tasks.rename(pid, pid, &process.name);
        }
        for it in &process.mappings {
            let file = MappedFile {
                path: it.path.clone(),
                inode: Some((it.inode, 0)),
                ..Default::default()
            };
            let (mode, addresses, offset) = (CpuMode::User, it.addresses.clone(), it.offset);
            self.map(
                NewMapping {
                    pid,
                    mode,
                    addresses,
                    offset,
                    file,
                },
                time,
            );
        }
    }

    /// Forgets the processes that are gone, and then the code that nobody has.
    pub fn sweep(&mut self, now: u64) {
        self.changes = self.changes.wrapping_add(1);
        self.tasks.sweep(now);
        let user = self.tasks.programs().flat_map(|program| {
            program
                .mappings
                .values()
                .map(|it| it.code)
                .chain(program.jit)
        });
        self.codes
            .keep(&user.chain(self.kernel_symbols.values().copied()).collect());
    }

    pub fn space(&mut self, pid: i32) -> Space<'_> {
        Space {
            version: (u64::from(self.changes) << 32) | u64::from(pid as u32 ^ (1 << 31)),
            program: self.tasks.program(pid),
            codes: &mut self.codes,
            kernel_symbols: &self.kernel_symbols,
            last: None,
        }
    }
}

/// The addresses as one process sees them.
pub struct Space<'a> {
    /// It is the same only while each address has the same code. For any process it is not 0.
    pub version: u64,
    program: &'a mut Program,
    codes: &'a mut Codes,
    kernel_symbols: &'a Ranges<CodeId>,
    /// The mapping that was last found.
    last: Option<(Range<u64>, Mapping)>,
}

impl Space<'_> {
    /// The code at an address of a callchain's context, and the offset in it.
    pub fn find(&mut self, context: u64, address: u64) -> (CodeId, u64) {
        match context {
            PERF_CONTEXT_USER => self.find_user(address),
            PERF_CONTEXT_KERNEL => match self.kernel_symbols.at(address) {
                Some((_, &code)) => (code, 0),
                None => (KERNEL, address),
            },
            _ => (UNKNOWN, 0),
        }
    }

    fn find_user(&mut self, address: u64) -> (CodeId, u64) {
        if !self.last.as_ref().is_some_and(|it| it.0.contains(&address)) {
            self.last = self
                .program
                .mappings
                .at(address)
                .map(|(range, &it)| (range, it));
        }
        match &self.last {
            Some((_, mapping)) => (mapping.code, address.wrapping_sub(mapping.origin)),
            None => {
                let new = || self.codes.id(Code::Jit(self.program.jit_lineage.clone()));
                (*self.program.jit.get_or_insert_with(new), address)
            }
        }
    }

    pub fn code(&self, id: CodeId) -> &Code {
        self.codes.get(id)
    }

    pub fn mapped_by(&self, address: u64) -> MappedBy {
        let mapping = self.program.mappings.at(address);
        let (addresses, origin) = mapping.map_or((0..0, 0), |(range, it)| (range, it.origin));
        MappedBy {
            lineage: self.program.lineage,
            offset: addresses.start.wrapping_sub(origin),
            addresses,
        }
    }
}
