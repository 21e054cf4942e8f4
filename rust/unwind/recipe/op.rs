// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The operations of a recipe. Their numbers are the ABI.

/// The most operations in a recipe.
pub const MAX_OPS: usize = 1024;
/// The registers of the machine. Each has 64 bits.
pub const REGISTERS: usize = 32;
/// In place of the index of a native frame: none.
pub const NO_NATIVE: u32 = u32::MAX;
/// What [`Code::Offset`] gives for memory that has no file.
pub const ANONYMOUS: u64 = u64::MAX;
/// What it gives for any file but the recipe's.
pub const OTHER_FILE: u64 = u64::MAX - 1;

/// The registers that do not start as 0. Register 0 stays 0.
pub mod input {
    /// The address at which offset 0 of the recipe's file would be, going by its code.
    pub const ORIGIN: u8 = 1;
    /// The thread pointer.
    pub const THREAD: u8 = 2;
    /// The number of native frames.
    pub const NATIVES: u8 = 3;
}

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What an operation does. Its *value* is register `b` plus `immediate`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Code {
            $($(#[$doc])* $name,)*
        }

        impl Code {
            /// All of them, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

codes! {
    /// Drops the frames, since the runtime's memory does not look as it should.
    Fail,
    /// Ends the list.
    End,
    /// `to` becomes the byte at `a` plus the value.
    Load1,
    /// `to` becomes the two bytes there.
    Load2,
    /// `to` becomes the four bytes there.
    Load4,
    /// `to` becomes the eight bytes there.
    Load8,
    /// `to` becomes `a` plus the value.
    Add,
    /// `to` becomes `a` less the value.
    Subtract,
    /// `to` becomes the bits that `a` and the value share.
    And,
    /// `to` becomes `a` times the value.
    Multiply,
    /// `to` becomes `a`, shifted left by the value.
    ShiftLeft,
    /// `to` becomes `a`, shifted right by the value.
    ShiftRight,
    /// Goes on at the operation `to` if `a` equals the value.
    IfEqual,
    /// Goes on there if it does not.
    IfNotEqual,
    /// Goes on there if `a` is below the value, without sign.
    IfBelow,
    /// Goes on there if it is not.
    IfNotBelow,
    /// Adds a part to the name: as many bytes as the value says, from the address `a`.
    Text,
    /// Adds a part to the name: the value.
    Number,
    /// Lets `a` and the value stand for the name in this process, for good. If that name has been
    /// sent, it goes on at the operation `to`, and the name needs no parts.
    Recall,
    /// Adds a frame with the name so far, or with none. Its position is `a`, and its native frame
    /// the value.
    Frame,
    /// Adds a frame with no name for each native frame whose pc is at most the value above `a`.
    Mark,
    /// `to` becomes what has been kept for `a` and the value in this process, or 0. Each CPU keeps
    /// the last few thousand, so that a search need not be made at each sample.
    Fetch,
    /// Keeps the value for what was last fetched.
    Keep,
    /// `to` becomes the pc of the native frame whose index is the value, or 0.
    Pc,
    /// `to` becomes its sp, or 0.
    Sp,
    /// `to` becomes its frame pointer, or 0.
    Fp,
    /// `to` becomes the offset of the address `a` in the recipe's file, or [`ANONYMOUS`], or
    /// [`OTHER_FILE`].
    Offset,
    /// `to` becomes the sampled register whose DWARF number is the value, or 0.
    Register,
    /// `to` becomes the number of line feeds among the `b` characters at `a`, or all ones if they
    /// cannot be read. A character has two bytes if `immediate` is 2, and else one.
    Lines,
}

impl Code {
    /// Whether its `to` is the index of an operation.
    pub fn jumps(self) -> bool {
        use Code::*;
        matches!(self, IfEqual | IfNotEqual | IfBelow | IfNotBelow | Recall)
    }
}

/// One operation. `a` and `b` are registers, and `to` is one unless the operation jumps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Op {
    pub code: Code,
    pub a: u8,
    pub b: u8,
    pub to: u32,
    pub immediate: u64,
}

impl Op {
    /// The operation that ends a recipe without frames.
    pub const FAIL: Self = Self {
        code: Code::Fail,
        a: 0,
        b: 0,
        to: 0,
        immediate: 0,
    };

    /// Whether it can be one of a recipe with so many operations.
    pub fn is_valid(&self, length: usize) -> bool {
        use Code::*;
        let to = self.to as usize;
        let is_to_valid = match self.code {
            code if code.jumps() => to < length,
            Fail | End | Text | Number | Frame | Mark | Keep => to == 0,
            _ => (1..REGISTERS).contains(&to),
        };
        is_to_valid && usize::from(self.a.max(self.b)) < REGISTERS
    }

    /// Whether the walk must keep each frame's sp and frame pointer for it.
    pub fn needs_places(&self) -> bool {
        matches!(self.code, Code::Sp | Code::Fp)
    }
}
