// SPDX-License-Identifier: GPL-2.0

//! Patterns for the names of frames: `function` or `function@file`, with `*` for any text and `|`
//! between alternatives.

fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|rest| glob(tail, rest)))
    })
}

pub fn matches(pattern: &str, name: &str) -> bool {
    let function = name.rsplit_once('@').map_or(name, |(function, _)| function);
    let fits = |one: &str| glob(one, if one.contains('@') { name } else { function });
    !pattern.is_empty() && pattern.split('|').any(fits)
}

#[test]
fn the_file_counts_only_when_it_is_named() {
    assert!(matches("other|main.*", "main.first@go"));
    assert!(matches("*@libc.so.6", "@libc.so.6"));
    assert!(!matches("main", "main.first@go"));
    assert!(!matches("*go", "main.first@go"));
    assert!(!matches("", "@go"));
}
