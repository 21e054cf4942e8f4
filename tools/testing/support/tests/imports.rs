// SPDX-License-Identifier: GPL-2.0

//! No files of a crate import each other in a circle.
//!
//! A file imports another if one of its paths leads to an item of that file, directly or through
//! `use` declarations elsewhere. To declare a module is not to import it, and neither is to pass a
//! name on with `use`, unless the file also uses that name. Tests are left out.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// The root files of the crates, from the top of the tree.
const CRATES: [&str; 6] = [
    "rust/unwind/lib.rs",
    "rust/framewalk.rs",
    "rust/sys/port/stock/kernel/lib.rs",
    "tools/framewalk/src/lib.rs",
    "tools/languages/src/lib.rs",
    "tools/profile/src/lib.rs",
];

/// What a macro defines in a crate's root, on behalf of the whole crate.
const OF_NO_FILE: [&str; 1] = ["module_parameters"];

/// The segments of a path, or the name of a module from the crate's root on.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What its `use` declarations name. One name can have a meaning for each configuration.
    aliases: Vec<(String, Name)>,
    /// The paths in the rest of its code.
    paths: Vec<Name>,
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

fn starts(attribute: &Group, text: &str) -> bool {
    attribute.delimiter() == Delimiter::Bracket
        && attribute.to_string().replace(' ', "").starts_with(text)
}

/// Adds the leaves of a `use` tree, each with the name that it gets.
fn read_use(tokens: &[TokenTree], prefix: &Name, aliases: &mut Vec<(String, Name)>) {
    for tree in tokens.split(|token| is(Some(token), ",")) {
        let mut parts = tree.split(|token| is(Some(token), "as"));
        let mut path = prefix.clone();
        for token in parts.next().unwrap() {
            match token {
                TokenTree::Ident(name) if name != "self" || path.is_empty() => {
                    path.push(name.to_string())
                }
                TokenTree::Group(group) => {
                    read_use(&Vec::from_iter(group.stream()), &path, aliases)
                }
                _ => {}
            }
        }
        match (parts.next(), tree.last()) {
            (Some([name]), _) => aliases.push((name.to_string(), path)),
            (_, Some(TokenTree::Ident(_))) => aliases.push((path.last().unwrap().clone(), path)),
            (_, Some(TokenTree::Punct(_))) => aliases.push(("*".into(), path)),
            _ => {}
        }
    }
}

impl Crate {
    fn read_file(&mut self, name: Name, file: &Path, children: &Path) {
        self.0.entry(name.clone()).or_default().file = file.into();
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.read_tokens(&name, children, text.parse().unwrap());
    }

    fn read_tokens(&mut self, name: &Name, children: &Path, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            let ends_item = |token: &TokenTree| {
                is(Some(token), ";")
                    || matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace)
            };
            let module = self.0.get_mut(name).unwrap();
            rest = match (token, after) {
                (TokenTree::Group(attribute), _) if starts(attribute, "[cfg(test)]") => {
                    &after[after.iter().position(ends_item).unwrap() + 1..]
                }
                // A module that is also a crate of its own, and so imports nothing of this one.
                (TokenTree::Group(attribute), [_mod, child, after @ ..])
                    if starts(attribute, "[path=") =>
                {
                    self.0
                        .entry([&name[..], &[child.to_string()]].concat())
                        .or_default();
                    after
                }
                (TokenTree::Group(group), _) => {
                    self.read_tokens(name, children, group.stream());
                    after
                }
                (TokenTree::Ident(word), _) if word == "use" && !is(after.first(), "<") => {
                    let end = after.iter().position(|it| is(Some(it), ";")).unwrap();
                    read_use(&after[..end], &Name::new(), &mut module.aliases);
                    &after[end..]
                }
                (TokenTree::Ident(word), [TokenTree::Ident(child), body, after @ ..])
                    if word == "mod" =>
                {
                    let directory = children.join(child.to_string());
                    let child = [&name[..], &[child.to_string()]].concat();
                    match body {
                        TokenTree::Group(body) => {
                            let file = module.file.clone();
                            self.0.entry(child.clone()).or_default().file = file;
                            self.read_tokens(&child, &directory, body.stream());
                        }
                        _ => self.read_file(child, &directory.with_extension("rs"), &directory),
                    }
                    after
                }
                // A field or a method.
                (TokenTree::Punct(dot), [TokenTree::Ident(_), next @ ..])
                    if dot.as_char() == '.' && !is(next.first(), ":") =>
                {
                    next
                }
                (TokenTree::Ident(first), mut after) => {
                    let mut path = vec![first.to_string()];
                    while let [a, b, TokenTree::Ident(next), more @ ..] = after {
                        if !is(Some(a), ":") || !is(Some(b), ":") {
                            break;
                        }
                        path.push(next.to_string());
                        after = more;
                    }
                    // An exported macro is named from the root, wherever it is defined.
                    if !is(after.first(), "!") {
                        module.paths.push(path);
                    }
                    after
                }
                _ => after,
            };
        }
    }

    /// Adds the modules that define what `path` names in the module `within`. It is `qualified`
    /// once a segment has led there, and only then does an unknown name count as an item.
    fn resolve<'a>(
        &'a self,
        within: &[String],
        path: &[String],
        qualified: bool,
        depth: u32,
        found: &mut BTreeSet<&'a Path>,
    ) {
        let ([first, rest @ ..], Some(module), ..32) = (path, self.0.get(within), depth) else {
            return;
        };
        let child = [within, &path[..1]].concat();
        let mut meanings = module
            .aliases
            .iter()
            .filter(|(alias, _)| alias == first)
            .peekable();
        let is_alias = meanings.peek().is_some();
        match first.as_str() {
            "crate" => self.resolve(&[], rest, true, depth, found),
            "self" => self.resolve(within, rest, true, depth, found),
            "super" => self.resolve(
                &within[..within.len().saturating_sub(1)],
                rest,
                true,
                depth,
                found,
            ),
            _ if self.0.contains_key(&child) && !rest.is_empty() => {
                self.resolve(&child, rest, true, depth, found)
            }
            _ if is_alias => {
                for (_, meaning) in meanings {
                    self.resolve(within, &[meaning, rest].concat(), false, depth + 1, found);
                }
            }
            _ if self.0.contains_key(&child) || OF_NO_FILE.contains(&first.as_str()) => {}
            _ if qualified => _ = found.insert(&module.file),
            _ => {}
        }
    }

    /// For each file, the others that it imports.
    fn imports(&self) -> BTreeMap<&Path, BTreeSet<&Path>> {
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, module) in &self.0 {
            let found = imports.entry(&*module.file).or_default();
            for path in &module.paths {
                self.resolve(name, path, false, 0, found);
            }
            // A trait or a glob is used without its name. A file with no children passes none on.
            let has_children = self
                .0
                .keys()
                .any(|other| other.len() > name.len() && other.starts_with(name));
            for (alias, path) in &module.aliases {
                match alias.as_str() {
                    "*" => self.resolve(name, &[path, &["*".into()][..]].concat(), false, 0, found),
                    _ if !has_children => self.resolve(name, path, false, 0, found),
                    _ => {}
                }
            }
            found.remove(&*module.file);
        }
        imports
    }
}

/// The files that are in circles or between two, each with those of them that it imports.
fn circles(root: &Path) -> Vec<String> {
    let mut krate = Crate::default();
    krate.read_file(Name::new(), root, root.parent().unwrap());
    let mut imports = krate.imports();
    assert!(
        imports.values().any(|others| !others.is_empty()),
        "{root:?}"
    );
    loop {
        let (before, files) = (imports.len(), BTreeSet::from_iter(imports.keys().copied()));
        imports
            .values_mut()
            .for_each(|others| others.retain(|other| files.contains(other)));
        let imported: BTreeSet<_> = imports.values().flatten().copied().collect();
        imports.retain(|file, others| !others.is_empty() && imported.contains(file));
        if imports.len() == before {
            let short = |file: &Path| {
                file.strip_prefix(root.parent().unwrap())
                    .unwrap()
                    .display()
                    .to_string()
            };
            let line = |(file, others): (&&Path, &BTreeSet<&Path>)| {
                format!(
                    "{} -> {}",
                    short(file),
                    Vec::from_iter(others.iter().map(|it| short(it))).join(" ")
                )
            };
            return imports.iter().map(line).collect();
        }
    }
}

#[test]
fn imports_point_one_way() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let found = CRATES.map(|root| (root, circles(&top.join(root))));
    let found: Vec<_> = found
        .iter()
        .filter(|(_, circles)| !circles.is_empty())
        .collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_circle_is_found_through_a_parents_names() {
    let directory = tempfile::tempdir().unwrap();
    let with = |text_of_b: &str| {
        let files = [
            ("lib.rs", "mod a; mod b; mod c; use {a::A, b as renamed};"),
            ("a.rs", "pub struct A(super::renamed::B);"),
            ("b.rs", text_of_b),
            ("c.rs", "use crate::{a::{self, A}}; fn f(_: A) {}"),
        ];
        for (name, text) in files {
            fs::write(directory.path().join(name), text).unwrap();
        }
        circles(&directory.path().join("lib.rs"))
    };
    assert_eq!(
        with("pub struct B(Box<crate::A>);"),
        ["a.rs -> b.rs", "b.rs -> a.rs"]
    );
    assert_eq!(with("pub struct B; #[cfg(test)] use crate::A;"), [""; 0]);
}
