// SPDX-License-Identifier: GPL-2.0

//! The choice of unwinder, by parameter and by Kconfig.

use crate::subject::{command, path, Subject, CHAIN};
use anyhow::{Context, Result};
use framewalk::{Device, Method};
use framewalk_testing::module;

tests![
    unwinder_parameter,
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

    module::reload("unwinder=frame_pointer")?;
    assert!(!Subject::start("chain-both")?
        .next()?
        .starts_with("inner middle outer"));
    assert_eq!(methods("chain-frame-pointers")?, ["frame_pointer"]);
    assert_eq!(Device::open()?.stats()?.builds, 0);
    assert!(module::reload("unwinder=magic").is_err());
    Ok(())
}

fn methods_switch_off() -> Result<()> {
    module::reload("eh_frame=0")?;
    assert!(Subject::start("chain-both")?
        .next()?
        .starts_with("inner middle outer main"));
    assert_eq!(Device::open()?.stats()?.unwound(Method::EhFrame), 0);

    for (parameter, subject) in [
        ("eh_frame", "chain"),
        ("sframe", "chain-sframe"),
        ("debug_frame", "chain-debug"),
        ("frame_pointer", "chain-frame-pointers"),
    ] {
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
    let variant = path("../framewalk-variant.ko");
    let variant = variant.to_str().context("path")?;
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
