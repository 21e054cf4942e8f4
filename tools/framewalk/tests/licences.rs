// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command's binary may be passed on, with the notices that its packages carry.

#[path = "../examples/notices.rs"]
#[expect(dead_code, reason = "it has a main function")]
mod notices;

use notices::{is_compatible, notices};

#[test]
fn all_linked_crates_have_licences_that_fit() {
    let notices = notices().unwrap();
    for part in [
        "\ninferno ",
        "COMMON DEVELOPMENT AND DISTRIBUTION LICENSE",
        "\nring ",
        "Apache License",
    ] {
        assert!(notices.contains(part), "{part}");
    }
    assert!(!notices.contains("\nfuser "), "only the tests use it");
}

#[test]
fn a_licence_fits_if_one_choice_does() {
    for fitting in [
        "GPL-2.0-only OR MIT",
        "MIT/Apache-2.0",
        "Apache-2.0 AND ISC",
    ] {
        assert!(is_compatible(fitting), "{fitting}");
    }
    for other in ["GPL-2.0-only", "MIT AND GPL-2.0-only", "AGPL-3.0-only", ""] {
        assert!(!is_compatible(other), "{other}");
    }
}
