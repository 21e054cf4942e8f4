// SPDX-License-Identifier: GPL-2.0

//! The rows: for each, its workload, its goals and how its true stacks are known.

use crate::truth::{Frames, Names, Truth};

pub struct Row {
    pub name: &'static str,
    pub command: &'static [&'static str],
    /// The least share of right stacks, in percent.
    pub goal: Option<f64>,
    /// The share that is called complete must be close to the share that is right.
    pub candid: bool,
    pub truth: Truth,
}

/// Debian builds its Ruby without YJIT, so `tools/vm/conda` installs another.
pub const RUBY: &str = "{}/ruby/bin/ruby";
const LIBC: &str = "*@libc.so.6";
/// Outside the function that calls `main`.
const GLIBC: Frames = &["_start", "__libc_start_main*"];
/// Outside a `main` that never returns.
const EXITS_IN_MAIN: Frames = &["_start", "__libc_start_main*", LIBC];

const PLAIN: Names = Names {
    root: &[],
    chains: &[],
    others: &[],
    switches: false,
    planted: "",
    injected: "",
    relays: "",
};

const GO: Names = Names {
    root: &["runtime.goexit.abi0", "runtime.main"],
    others: &[
        &["runtime.goexit.abi0", "runtime.gc*|runtime.bg*"],
        // The scheduler never returns to the goroutine that it has left.
        &["runtime.mcall"],
        &["runtime.morestack.abi0", "runtime.newstack*"],
        // Go declares this one outermost, though the thread's first frames are outside it.
        &["runtime.mstart.abi0"],
        &["runtime.clone.abi0", "runtime.mstart.abi0"],
        &[
            LIBC,
            LIBC,
            "threadentry",
            "crosscall1",
            "runtime.mstart.abi0",
        ],
    ],
    switches: true,
    planted: "runtime.goexit.abi0",
    injected: "runtime.asyncPreempt.abi0",
    // On the system stack already, `systemstack` jumps to its argument.
    relays: "runtime.asmcgocall_landingpad*|runtime.systemstack.abi0",
    ..PLAIN
};

const GO_CGO: Names = Names {
    chains: &[&[
        "main.main",
        "main.first",
        "main.second",
        "main._Cfunc_c_first.abi0",
        "runtime.cgocall",
        "runtime.asmcgocall.abi0",
        "_cgo_*_Cfunc_c_first",
        "c_first",
        "c_second",
    ]],
    ..GO
};

const GO_COPY: Names = Names {
    chains: &[&["main.main", "main.first", "main.second", "main.third"]],
    ..GO
};

const JVM: Names = Names {
    root: &[
        LIBC,
        LIBC,
        "ThreadJavaMain",
        "JavaMain",
        "jni_CallStaticVoidMethod",
        "jni_invoke_static*",
        "JavaCalls::call_helper*",
        "StubRoutines*",
    ],
    chains: &[&[
        "void Chain.main(*|Interpreter",
        "int Chain.batch(*|Interpreter",
        "int Chain.first(*",
        "int Chain.second(*",
        "int Chain.third(*",
        "int Chain.fourth(*",
    ]],
    others: &[&[LIBC, LIBC, "thread_native_entry*", "Thread::call_run*"]],
    planted: "Interpreter",
    relays: "vtable*|I2C/C2I*|InlineCacheBuffer",
    ..PLAIN
};

const OCAML: Names = Names {
    root: &[
        "_start",
        "__libc_start_main*",
        LIBC,
        "main",
        "caml_main",
        "caml_startup_common",
        "caml_start_program",
        "caml_program",
        "camlEffects.entry",
    ],
    chains: &[
        &[
            "camlEffects.handle_*",
            "caml_runstack",
            "camlEffects.body_*",
            "camlEffects.first_*",
            "camlEffects.second_*",
            "camlEffects.third_*",
        ],
        // The handler runs on the parent's stack, in the place of caml_runstack.
        &["camlEffects.handle_*", "camlStdlib__Effect.*"],
        &["camlEffects.handle_*", "camlEffects.fun_*"],
        &["camlEffects.handle_*", "camlEffects.effc_*"],
        &["camlEffects.handle_*", "caml_apply*"],
        &["camlEffects.handle_*", "caml_perform"],
        &["camlEffects.handle_*", "caml_resume"],
    ],
    relays: "caml_runstack",
    ..PLAIN
};

const NODE: Names = Names {
    root: &[
        "_start",
        "__libc_start_main*",
        LIBC,
        "node::Start(*",
        "node::NodeMainInstance::Run()",
        "node::NodeMainInstance::Run(node::*",
        "node::SpinEventLoopInternal(*",
        "uv_run",
        "*@libuv.so.*",
        "node::Environment::CheckImmediate(*",
        "node::MakeCallback(*",
        "node::InternalMakeCallback(*",
        "v8::Function::Call(*",
        "v8::internal::Execution::Call(*",
        "*@libnode.so.*",
        "Builtin:JSEntry",
        "Builtin:JSEntryTrampoline",
        "Builtin:InterpreterEntryTrampoline",
    ],
    chains: &[&[
        "JS:*main *chain.js*",
        "JS:*first *chain.js*",
        "JS:*second *chain.js*",
        "JS:*third *chain.js*",
        "JS:*fourth *chain.js*",
    ]],
    others: &[&[LIBC, LIBC, "*@libnode.so.*"]],
    relays: "Builtin:Call*|Builtin:Construct*",
    ..PLAIN
};

/// With no flags, any method but the first may be inlined, so only the links tell a missing frame.
const JVM_PLAIN: Names = Names {
    chains: &[&["void Filters.main(*|Interpreter"]],
    ..JVM
};

/// An Erlang process has a stack of its own, and the scheduler's is not above it.
const ERLANG: Names = Names {
    chains: &[&["$chain:again/0", "$chain:top/1", "$chain:middle/1"]],
    others: &[&[LIBC, LIBC]],
    root: &[
        "*:normal_exit/*",
        "$init:do_boot/3",
        "$init:start_em/1",
        "$init:start_it/1",
    ],
    planted: "*:normal_exit/*|*::codeFooter|*::codeHeader",
    switches: true,
    relays: "$global::*|*-CodeInfoPrologue",
    ..PLAIN
};

/// GHC's calls are jumps, and no Haskell function is on the machine's stack.
const GHC: Names = Names {
    root: EXITS_IN_MAIN,
    chains: &[&["main", "hs_main"]],
    others: &[&[LIBC, LIBC]],
    ..PLAIN
};

/// A method that is inlined has no frame to find.
const KEEP_METHODS: [&str; 2] = [
    "-XX:CompileCommand=quiet",
    "-XX:CompileCommand=dontinline,Chain::*",
];

const fn row(name: &'static str, command: &'static [&'static str], goal: f64, truth: Truth) -> Row {
    Row {
        name,
        command,
        goal: Some(goal),
        candid: false,
        truth,
    }
}

/// A row that has no goal but that its wrong stacks are not called complete.
const fn candid_only(name: &'static str, command: &'static [&'static str], names: Names) -> Row {
    Row {
        name,
        command,
        goal: None,
        candid: false,
        truth: Truth::Names(names),
    }
}

/// `{}` in a command stands for the root that has the packages.
pub const ROWS: &[Row] = &[
    // Formatting, parsing and sorting, by GCC at `-O2` with glibc.
    row("c", &["./c"], 99.0, Truth::Returns(GLIBC)),
    // The same with `-fno-omit-frame-pointer`.
    row("c-fp", &["./c-fp"], 99.0, Truth::Returns(GLIBC)),
    // Streams, a map, virtual calls and sorting, with libstdc++.
    row("c++", &["./c++"], 99.0, Truth::Returns(GLIBC)),
    // Formatting, a hash map and sorting, by `rustc -O`.
    row("rust", &["./rust"], 99.0, Truth::Returns(GLIBC)),
    // Go that allocates and calls C, which has no frame pointers and calls libc.
    Row {
        name: "go-cgo",
        command: &["./go-cgo"],
        goal: None,
        candid: true,
        truth: Truth::Names(GO_CGO),
    },
    // OpenJDK 21: an interpreted `main`, compiled methods and the class library. Its only flags
    // keep the known chain from being inlined.
    Row {
        name: "jvm",
        command: &["java", KEEP_METHODS[0], KEEP_METHODS[1], "Chain"],
        goal: Some(90.0),
        candid: true,
        truth: Truth::Names(JVM),
    },
    // Copies of 128 to 960 bytes, by `runtime.duffcopy`.
    row("go-copy", &["./go-copy"], 99.0, Truth::Names(GO_COPY)),
    // OCaml 5 on a fiber, with allocation, calls to C, and effects.
    row("ocaml", &["./ocaml"], 99.0, Truth::Names(OCAML)),
    // Optimised functions, with inlining off, and the builtins of maps and strings.
    Row {
        name: "node",
        command: &[
            "node",
            "--no-turbo-inlining",
            "--perf-basic-prof",
            "--logfile=+",
            "--no-logfile-per-isolate",
            "chain.js",
        ],
        goal: None,
        candid: false,
        truth: Truth::Names(NODE),
    },
    // `jvm` with frame pointers.
    Row {
        name: "jvm-fp",
        command: &[
            "java",
            KEEP_METHODS[0],
            KEEP_METHODS[1],
            "-XX:+PreserveFramePointer",
            "Chain",
        ],
        goal: None,
        candid: false,
        truth: Truth::Names(JVM),
    },
    // `python3 -X perf`, with `json` and `re`.
    row(
        "python",
        &["python3", "-X", "perf", "chain.py"],
        99.0,
        Truth::Returns(GLIBC),
    ),
    // LuaJIT in a C program: traces, their helpers and the interpreter.
    row("luajit", &["./luajit"], 90.0, Truth::Returns(GLIBC)),
    // `c` on musl's shared library.
    row("musl", &["./musl"], 97.0, Truth::Returns(&["_start"])),
    // Decoding at 256×144, in one thread.
    row("dav1d", &["./dav1d"], 98.0, Truth::Returns(GLIBC)),
    // Encoding at 96×64, in one thread: `medium`, `zerolatency`.
    row("x264", &["./x264"], 98.0, Truth::Returns(GLIBC)),
    // Decompressing Huffman-coded text. Debian's assembly decoder has no CFI.
    row("zstd", &["./zstd"], 98.0, Truth::Returns(GLIBC)),
    // With AVX-512, small matrices go to a kernel in C.
    // `dgemm` at 64×64, with the Haswell kernel.
    row(
        "openblas",
        &["env", "OPENBLAS_CORETYPE=Haswell", "./openblas"],
        98.0,
        Truth::Returns(GLIBC),
    ),
    // `c`, linked statically with glibc and packed.
    row("upx", &["./upx"], 95.0, Truth::Returns(GLIBC)),
    // OpenJDK 21 with no flags: 64 filters around library work. Any method may be inlined, so the
    // known chain is `main` alone.
    Row {
        name: "jvm-plain",
        command: &["java", "Filters"],
        goal: Some(90.0),
        candid: true,
        truth: Truth::Names(JVM_PLAIN),
    },
    // conda-forge's Ruby 3.4 with `--yjit`. It takes `micromamba` on the host.
    row(
        "yjit",
        &[RUBY, "--yjit", "--disable-gems", "work.rb"],
        98.0,
        Truth::Returns(GLIBC),
    ),
    // The same on a fiber.
    row(
        "yjit-fiber",
        &[RUBY, "--yjit", "--disable-gems", "work.rb", "fiber"],
        98.0,
        Truth::Returns(&["fiber_entry"]),
    ),
    // PHP 8.4's tracing JIT.
    row(
        "php-jit",
        &["./with", "{}", "php"],
        98.0,
        Truth::Returns(EXITS_IN_MAIN),
    ),
    // `c` on a Boost.Context fiber whose stack is full of stale return addresses.
    row(
        "boost",
        &["./boost"],
        98.0,
        Truth::Returns(&["make_fcontext"]),
    ),
    // Erlang's JIT, without frame pointers as by default.
    candid_only(
        "erlang",
        &["./with", "{}", "erl", "+JPperf", "no_fp"],
        ERLANG,
    ),
    // The same with `+JPperf map`, which turns them on.
    candid_only("erlang-fp", &["./with", "{}", "erl"], ERLANG),
    // Haskell by `ghc -O`, and its collector.
    candid_only("ghc", &["./ghc"], GHC),
    // The same with `-g`.
    candid_only("ghc-g", &["./ghc-g"], GHC),
    // Controls. All of their code has CFI, so a miss here casts doubt on the measurement.
    // `python` without `-X perf`.
    row(
        "plain-py",
        &["python3", "chain.py"],
        99.0,
        Truth::Returns(GLIBC),
    ),
    // `upx` before it is packed.
    row("unpacked", &["./upx.unpacked"], 99.0, Truth::Returns(GLIBC)),
];
