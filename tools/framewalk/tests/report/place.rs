// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A directory in which a test builds programs and runs the command.

use object::{Object, ObjectSegment, ObjectSymbol, SegmentFlags};
use serde_json::Value;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// Where a program's first byte is mapped, less its link-time address.
pub const BASE: u64 = 0x5500_0000_0000;

pub struct Place(TempDir);

impl Place {
    /// It has the program `app`, with the functions `one`, `two` and `three`.
    pub fn new() -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        place.build("app", "one two three", "");
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Builds a program whose functions have these names and lie in that order.
    pub fn build(&self, name: &str, functions: &str, flags: &str) {
        let functions = functions
            .split(' ')
            .map(|it| format!("void {it}(void) {{}}\n"));
        self.write("app.c", functions.collect::<String>() + "int main(void) {}");
        self.output(&format!("gcc {flags} -o {name} app.c"));
    }

    /// The status, standard output and standard error of a script.
    pub fn run(&self, script: &str) -> (i32, String, String) {
        let command = Path::new(env!("CARGO_BIN_EXE_framewalk"));
        let output = Command::new("bash")
            .args(["-ec", &format!("PATH=$0:$PATH; {script}")])
            .arg(command.parent().unwrap())
            .env("PERF_BUILDID_DIR", self.path("cache"))
            .env_remove("DEBUGINFOD_URLS")
            .current_dir(&self.0)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        (
            output.status.code().unwrap(),
            text(&output.stdout),
            text(&output.stderr),
        )
    }

    /// The standard output of a script that must succeed.
    pub fn output(&self, script: &str) -> String {
        let (status, output, errors) = self.run(script);
        assert_eq!(status, 0, "{script}: {output}{errors}");
        output
    }

    /// What `report --json` gives for each event.
    pub fn reports(&self, arguments: &str) -> Vec<Value> {
        let lines = self.output(&format!("framewalk report --json {arguments}"));
        lines
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }

    pub fn report(&self, arguments: &str) -> Value {
        let [report] = self.reports(arguments).try_into().unwrap();
        report
    }

    /// The lines of `report --folded`.
    pub fn folded(&self, arguments: &str) -> Vec<String> {
        let lines = self.output(&format!("framewalk report --folded - {arguments}"));
        lines.lines().map(Into::into).collect()
    }

    /// The innermost function of each folded stack with its weight, sorted.
    pub fn leaves(&self, arguments: &str) -> Vec<String> {
        let leaf = |line: &String| line.rsplit(';').next().unwrap().to_owned();
        let mut leaves: Vec<_> = self.folded(arguments).iter().map(leaf).collect();
        leaves.sort();
        leaves
    }

    pub fn program(&self, name: &str) -> Program {
        let path = self.path(name);
        let bytes = fs::read(&path).unwrap();
        Program { path, bytes }
    }
}

/// An ELF file as it was when it was read.
pub struct Program {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Program {
    fn parsed(&self) -> object::File<'_> {
        object::File::parse(&self.bytes[..]).unwrap()
    }

    /// An address that can be sampled in a function, and returned to.
    pub fn at(&self, symbol: &str) -> u64 {
        BASE + self
            .parsed()
            .symbol_by_name(symbol)
            .expect(symbol)
            .address()
            + 1
    }

    pub fn build_id(&self) -> Vec<u8> {
        self.parsed().build_id().unwrap().unwrap().into()
    }

    /// The address, the length and the offset of its code.
    pub fn code(&self) -> [u64; 3] {
        let parsed = self.parsed();
        let is_code = |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & 1 != 0);
        let code = parsed.segments().find(|it| is_code(it.flags())).unwrap();
        [BASE + code.address(), code.size(), code.file_range().0]
    }
}
