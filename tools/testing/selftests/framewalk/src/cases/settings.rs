// SPDX-License-Identifier: GPL-2.0

//! The choice of unwinder, by parameter and by Kconfig.

use crate::subject::{command, variant, Subject, CHAIN};
use anyhow::Result;
use framewalk::{Device, Method};
use framewalk_testing::module;

tests![
    unwinder_parameter,
    frame_pointers_alone,
    sframe_stands_in,
    methods_switch_off,
    kconfig_options,
    without_the_module
];

/// The methods that unwind the frames `inner`, `middle` and `outer` of a subject.
fn methods(subject: &str) -> Result<Vec<&'static str>> {
    let mut subject = Subject::start(subject)?;
    subject.sample()?;
    let frames = Device::open()?.stats()?.frames;
    Ok(frames
        .into_iter()
        .filter(|&(_, count)| count >= 3)
        .map(|(name, _)| name)
        .collect())
}

fn unwinder_parameter() -> Result<()> {
    crate::kernel::require("sframe")?;
    // The C library adds two frames and its entry point, all by `.eh_frame`.
    for (parameters, expected) in [
        ("", "eh_frame"),
        ("unwinder=eh_frame", "eh_frame"),
        ("unwinder=sframe", "sframe"),
    ] {
        module::reload(parameters)?;
        assert_eq!(methods("chain-both")?, [expected], "{parameters}");
        assert_eq!(
            Device::open()?.stats()?.unwound(Method::SFrame) != 0,
            expected == "sframe"
        );
        Subject::start("chain-both")?.expect(CHAIN)?;
    }
    Ok(())
}

fn frame_pointers_alone() -> Result<()> {
    module::reload("unwinder=frame_pointer")?;
    assert!(!Subject::start("chain")?
        .next()?
        .starts_with("inner middle outer"));
    assert_eq!(methods("chain-frame-pointers")?, ["frame_pointer"]);
    assert_eq!(Device::open()?.stats()?.builds, 0);
    assert!(module::reload("unwinder=magic").is_err());
    Ok(())
}

fn sframe_stands_in() -> Result<()> {
    crate::kernel::require("sframe")?;
    module::reload("eh_frame=0")?;
    assert!(Subject::start("chain-both")?
        .next()?
        .starts_with("inner middle outer main"));
    assert_eq!(Device::open()?.stats()?.unwound(Method::EhFrame), 0);
    Ok(())
}

fn methods_switch_off() -> Result<()> {
    for (parameter, subject) in [
        (crate::USUAL.name(), "chain"),
        ("sframe", "chain-sframe"),
        ("debug_frame", "chain-debug"),
        ("frame_pointer", "chain-frame-pointers"),
    ] {
        if parameter == "sframe" && !crate::kernel::has("sframe") {
            continue;
        }
        module::reload(&format!("{parameter}=0"))?;
        assert!(!Device::open()?.info()?.methods.contains(&parameter));
        assert!(
            !Subject::start(subject)?.next()?.contains("outer main"),
            "{parameter}"
        );
    }
    module::reload("leaf=0")?;
    assert!(!Subject::start("assembly bare")?
        .next()?
        .starts_with("bare_leaf bare"));
    Ok(())
}

/// The variant is built with SFrame first, and without `.debug_frame`.
fn kconfig_options() -> Result<()> {
    crate::kernel::require("sframe")?;
    let variant = &variant()?;
    module::load_file(variant, "")?;
    assert_eq!(methods("chain-both")?, ["sframe"]);
    module::load_file(variant, "unwinder=eh_frame debug_frame=1")?;
    assert_eq!(methods("chain-both")?, ["eh_frame"]);
    assert!(!Subject::start("chain-debug")?
        .next()?
        .contains("outer main"));
    Ok(())
}

/// With no backend, both of perf's modes follow frame pointers as they always have.
fn without_the_module() -> Result<()> {
    module::unload()?;
    for mode in crate::kernel::modes() {
        let chain = |name| Subject::sampled(command(name), crate::subject::PROBE, mode)?.next();
        assert!(
            chain("chain-frame-pointers")?.contains("outer main libc"),
            "{mode:?}"
        );
        assert!(!chain("chain")?.contains("middle outer"), "{mode:?}");
    }
    Ok(())
}
