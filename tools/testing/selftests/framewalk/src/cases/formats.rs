// SPDX-License-Identifier: GPL-2.0

//! Each format and each toolchain's files.

use crate::{
    chain::shape,
    kernel,
    subject::{attached, check, command, path, Subject, CHAIN},
    walks::uses,
    Skip, ARM, ARM64, X86,
};
use anyhow::{Context, Result};
use framewalk::{Binary, Device, Method, SectionKind};
use framewalk_testing::{
    module,
    perf::{Mode, Trigger},
};
use std::process::Command;

tests![
    compilers_and_linkers,
    no_section_headers,
    #[cfg(target_arch = "x86_64")]
    musl,
    sframe_alone,
    sframe_versions,
    debug_frame,
    method_changes_at_every_frame,
    tasks_of_32_bits,
    rust,
    go_is_never_worse,
    node_is_never_worse,
];

fn chains(variants: &str) -> Result<()> {
    variants.split(' ').try_for_each(|variant| {
        Subject::start(variant)?
            .expect(CHAIN)
            .with_context(|| variant.to_owned())
    })
}

fn compilers_and_linkers() -> Result<()> {
    if X86 {
        chains("chain-gold")?;
    }
    if !ARM {
        chains("chain-static-pie")?;
    }
    chains(
        "chain chain-no-pie chain-static chain-clang chain-lld chain-mold chain-no-hdr \
        chain-segments",
    )
}

/// It has no symbols either, so its stack is held against that of the same code with them.
fn no_section_headers() -> Result<()> {
    let shape_of = |name| anyhow::Ok(shape(&Subject::start(name)?.sample()?.user));
    assert_eq!(shape_of("chain-no-sections")?, shape_of("chain")?);
    chains("chain")
}

/// Debian's musl has no CFI, so unless code is read a stack ends at its first frame there.
#[cfg(target_arch = "x86_64")]
fn musl() -> Result<()> {
    check("chain-musl", &["inner middle outer main libc"; 2])?;
    let nested =
        "leaf handler libc interrupted first_handler libc interrupted nested_signals main libc";
    uses(Method::Signal, 2, || {
        check("frames-musl nested_signals", &[nested])
    })
}

fn sframe_alone() -> Result<()> {
    crate::kernel::require("sframe")?;
    assert!(Binary::open(&path("chain-sframe"))?
        .sections()?
        .get(SectionKind::EhFrame)
        .bytes
        .is_empty());
    uses(Method::SFrame, 4 * kernel::mode_count(), || {
        check("chain-sframe", &[CHAIN; 2])
    })
}

fn sframe_versions() -> Result<()> {
    crate::kernel::require("sframe")?;
    if !path("frames-sframe3").exists() {
        return Err(Skip("the other binutils").into());
    }
    module::reload("unwinder=sframe")?;
    for version in 1..=3 {
        let name = format!("frames-sframe{version}");
        assert_eq!(
            Binary::open(&path(&name))?
                .sections()?
                .get(SectionKind::SFrame)
                .bytes[2],
            version
        );
        let expected = [
            "leaf megabytes …",
            "never_returns ends_in_call jumps …",
            "leaf jumps …",
        ];
        uses(Method::SFrame, 8 * kernel::mode_count(), || {
            check(&format!("{name} megabytes jumps"), &expected)
        })?;
    }

    // Only version 3 can describe a frame that is realigned at run time.
    module::reload("eh_frame=0")?;
    let chain = Subject::start("frames-sframe3 realigned")?.next()?;
    assert!(
        chain.starts_with("leaf with_alloca realigned main libc"),
        "{chain}"
    );
    assert_eq!(Device::open()?.stats()?.unwound(Method::SFrame), 4);
    Ok(())
}

fn debug_frame() -> Result<()> {
    uses(Method::DebugFrame, 24, || {
        chains("chain-debug chain-dwarf2 chain-dwarf3 chain-dwarf4 chain-dwarf5 chain-dwarf-32")
    })?;
    match ARM {
        true => Ok(()),
        false => uses(Method::DebugFrame, 4, || chains("chain-dwarf64")),
    }
}

fn method_changes_at_every_frame() -> Result<()> {
    crate::kernel::require("sframe")?;
    check(
        "mixed",
        &["last sframe_inner frame_pointer_link eh_frame_link sframe_outer …"],
    )?;
    let stats = Device::open()?.stats()?;
    assert_eq!(
        (
            stats.unwound(Method::SFrame),
            stats.unwound(Method::FramePointer)
        ),
        (2 * kernel::mode_count(), kernel::mode_count())
    );
    Ok(())
}

fn tasks_of_32_bits() -> Result<()> {
    check("chain-32", &[CHAIN; 2])?;
    let links = match X86 {
        true => "i386_eh_frame i386_frame_pointer",
        false => {
            "thumb_eh_frame arm_clang_fp thumb_fp arm_ehabi thumb_dwarf arm_fp \
            thumb_ehabi arm_dwarf"
        }
    };
    check("mixed-32", &[&format!("last {links} …")])
}

fn rust() -> Result<()> {
    let chain = Subject::start("words")?.next()?;
    assert!(
        chain.starts_with("libc probes words::main ")
            && chain.ends_with(" std::rt::lang_start_internal main libc _start"),
        "{chain}"
    );
    Ok(())
}

/// Checks that we find all that the stock walker finds, in order, and returns our stack.
fn never_worse(command: impl Fn() -> Command, trigger: Trigger<'_>) -> Result<String> {
    module::reload("code=1")?;
    let ours = Subject::sampled(attached(command())?, trigger, Mode::Immediate)?.next()?;
    module::unload()?;
    let stock = Subject::sampled(command(), trigger, Mode::Immediate)?.next()?;
    let mut rest = ours.split(' ');
    let mut found = stock.split(' ').filter(|word| !word.starts_with("0x"));
    assert!(
        found.all(|word| rest.any(|ours| ours == word)),
        "ours: {ours}\nstock: {stock}"
    );
    Ok(ours)
}

fn go_is_never_worse() -> Result<()> {
    kernel::require("go_records")?;
    let pure = never_worse(|| command("pure-go"), crate::subject::PROBE)?;
    assert!(
        pure.ends_with("main.inner main.outer main.main runtime.main runtime.goexit.abi0"),
        "{pure}"
    );
    let cgo = never_worse(|| command("cgo-go"), crate::subject::PROBE)?;
    // On arm64, Go's frame pointers do not lead from C back to the goroutine.
    let end = if ARM64 {
        "runtime.asmcgocall.abi0"
    } else {
        "main.outer main.main runtime.main runtime.goexit.abi0"
    };
    assert!(
        cgo.starts_with("c_inner c_outer") && cgo.ends_with(end),
        "{cgo}"
    );
    Ok(())
}

fn node_is_never_worse() -> Result<()> {
    let node = || {
        let mut command = Command::new("node");
        command.args([
            "-e",
            "const f = n => n ? f(n - 1) + 1 : os.getPriority(); f(5); \
            fs.readSync(0, Buffer.alloc(1))",
        ]);
        command
    };
    let filter = format!("id == {}", libc::SYS_getpriority);
    let chain = never_worse(
        node,
        Trigger::Tracepoint("raw_syscalls/sys_enter", Some(&filter)),
    )?;
    assert!(
        chain.contains("uv_os_getpriority")
            && chain.contains("node::Start")
            && chain.ends_with("libc _start"),
        "{chain}"
    );
    Ok(())
}
