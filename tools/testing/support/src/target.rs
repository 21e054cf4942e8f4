// SPDX-License-Identifier: GPL-2.0

//! Printing a benchmark's ratio beside its target.

fn report(what: &str, ratio: f64, bound: &str, target: f64, met: bool) {
    println!(
        "  {what:66} {ratio:8.3}  {bound} {target:<5} {}",
        if met { "met" } else { "MISSED" }
    );
}

pub fn at_least(what: &str, ratio: f64, target: f64) {
    report(what, ratio, "at least", target, ratio >= target);
}

pub fn at_most(what: &str, ratio: f64, target: f64) {
    report(what, ratio, "at most ", target, ratio <= target);
}
