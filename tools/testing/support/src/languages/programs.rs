// SPDX-License-Identifier: GPL-2.0

//! One program in five languages, whose functions' names spell their callers.
//!
//! `f0` calls `f00`, and so on down a chain, which ends in a small tree: `f…0` calls `f…00` and
//! `f…01`. A JIT may inline all but the leaves, which are too large and do the work. With an
//! argument, each leaf instead prints the runtime's own backtrace in one `write()`, and it ends.

/// The generated functions in a stack that ends in a leaf.
pub const DEPTH: usize = 30;
/// The levels at the end of the chain at which it forks.
const FORKS: usize = 3;
/// How often a leaf has its statement.
const STATEMENTS: usize = 48;

pub struct Language {
    pub program: &'static str,
    pub file: &'static str,
    /// The least share of right stacks, in per cent.
    pub goal: u64,
    /// Else a frame has the line at which its function starts.
    pub has_lines: bool,
    /// What stands before and after the name in the first line of a function, and its last line.
    function: [&'static str; 3],
    /// A call, with `@` for the name.
    call: &'static str,
    /// What stands before the statements of a leaf, one of them, and what stands after them.
    leaf: [&'static str; 3],
    /// What stands before and after all functions.
    around: [&'static str; 2],
}

pub const PYTHON: Language = Language {
    program: "python3",
    file: "tree.py",
    goal: 98,
    has_lines: true,
    function: ["def ", "(x):", "    return x"],
    call: "    x = @(x)",
    leaf: [
        "    if TRACES: return os.write(1, trace())\n    for i in range(200):",
        "        x = (x * 31 + i) & 0xffff",
        "",
    ],
    around: [
        "import os, sys\nTRACES = len(sys.argv) > 1\ndef trace():
    frame, text = sys._getframe(1), '\\n'
    while frame: frame, text = frame.f_back, f'{frame.f_code.co_name}:{frame.f_lineno} {text}'
    return text.encode()",
        "while f0(f0(1)) + 1 and not TRACES: os.write(1, b'\\n')",
    ],
};

pub const JAVA: Language = Language {
    program: "java",
    file: "Tree.java",
    goal: 90,
    has_lines: true,
    function: ["static int ", "(int x) {", "return x; }"],
    call: "x = @(x);",
    leaf: [
        "if (traces) { System.out.print(trace()); return x; }\nfor (int i = 0; i < 2000; i++) {",
        "x = (x * 31 + i) ^ (x >> 3);",
        "}",
    ],
    around: [
        r#"public class Tree { static boolean traces; static String trace() { String text = "\n";
for (var it : new Throwable().getStackTrace())
    text = it.getMethodName() + ":" + it.getLineNumber() + " " + text;
return text; }"#,
        "public static void main(String[] words) { traces = words.length > 0; int x = 1;
do { for (int i = 0; i < 16; i++) x = f0(x); if (!traces) System.out.println(); }
while (!traces); } }",
    ],
};

pub const JAVASCRIPT: Language = Language {
    program: "node",
    file: "tree.js",
    goal: 90,
    has_lines: false,
    function: ["function ", "(x) {", "return x; }"],
    call: "x = @(x);",
    leaf: [
        "if (traces) return fs.writeSync(1, trace());\nfor (let i = 0; i < 2000; i++) {",
        "x = (x * 31 + i) & 0xffff;",
        "}",
    ],
    around: [
        r"const fs = require('fs'), traces = process.argv.length > 2;
Error.stackTraceLimit = 100; Error.prepareStackTrace = (_, sites) => sites.reverse();
const word = it => `${it.getFunctionName()}:${it.getEnclosingLineNumber()}`;
const trace = () => Error().stack.map(word).join(' ') + '\n';",
        r"const round = () => { for (let i = 0; i < 12; i++) f0(i); return !traces; };
while (round()) fs.writeSync(1, '\n');",
    ],
};

pub const RUBY: Language = Language {
    program: "ruby",
    file: "tree.rb",
    goal: 98,
    has_lines: true,
    function: ["def ", "(x)", "x; end"],
    call: "x = @(x)",
    leaf: [
        "return $stdout.write(trace) if TRACES\n200.times do |i|",
        "x = (x * 31 + i) & 0xffff",
        "end",
    ],
    around: [
        r##"$stdout.sync = true; TRACES = ARGV.any?
def trace =
  caller_locations.reverse.map { |it| "#{it.base_label}:#{it.lineno}" }.join(" ") + "\n""##,
        "puts while f0(f0(f0(1))) && !TRACES",
    ],
};

pub const PHP: Language = Language {
    program: "php",
    file: "tree.php",
    goal: 98,
    has_lines: true,
    function: ["function ", "($x) {", "return $x; }"],
    call: "$x = @($x);",
    leaf: [
        "if (TRACES) return print(trace());\nfor ($i = 0; $i < 1000; $i++) {",
        "$x = ($x * 31 + $i) & 0xffff;",
        "}",
    ],
    around: [
        r#"<?php define('TRACES', $argc > 1);
function trace() { $text = "\n"; $calls = debug_backtrace();
for ($i = 1; $i < count($calls); $i++)
    $text = "{$calls[$i]['function']}:{$calls[$i - 1]['line']} $text";
return $text; }"#,
        r#"while (f0(f0(1)) + 1 && !TRACES) echo "\n";"#,
    ],
};

impl Language {
    pub const ALL: [&Self; 5] = [&PYTHON, &JAVA, &JAVASCRIPT, &RUBY, &PHP];

    fn add_function(&self, name: &str, lines: &mut Vec<String>) {
        let ([before, after, last], [start, statement, end]) = (self.function, self.leaf);
        let digits = match DEPTH + 1 - name.len() {
            0 => "",
            1..=FORKS => "01",
            _ => "0",
        };
        let callees = Vec::from_iter(digits.chars().map(|it| format!("{name}{it}")));
        lines.push(format!("{before}{name}{after}"));
        lines.extend(callees.iter().map(|it| self.call.replace('@', it)));
        if callees.is_empty() {
            let body = [start]
                .into_iter()
                .chain([statement; STATEMENTS])
                .chain([end]);
            lines.extend(body.map(String::from));
        }
        lines.push(last.into());
        callees.iter().for_each(|it| self.add_function(it, lines));
    }

    pub fn source(&self) -> String {
        let mut lines = vec![self.around[0].into()];
        self.add_function("f0", &mut lines);
        lines.push(self.around[1].into());
        lines.join("\n") + "\n"
    }

    /// The function that a line starts.
    pub(super) fn defined_in<'a>(&self, line: &'a str) -> Option<&'a str> {
        line.strip_prefix(self.function[0])?
            .strip_suffix(self.function[1])
    }
}
