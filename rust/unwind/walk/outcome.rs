// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a walk tells of itself. The numbers are the ABI: the module and the command each check them
//! against the header when they are compiled.

use super::rule::Format;

/// Defines an enum whose variants have numbers from 0 on and names, and the list of them.
macro_rules! numbered {
    (
        $(#[$doc:meta])*
        $type:ident { $($(#[$about:meta])* $variant:ident = $number:literal, $name:expr;)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $type {
            $($(#[$about])* $variant = $number,)*
        }

        impl $type {
            /// All of them, in the order of their numbers.
            pub const ALL: [Self; [$($number),*].len()] = [$(Self::$variant),*];

            /// The name that users see.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        $(const _: () = assert!(matches!($type::ALL[$number], $type::$variant));)*
    };
}

numbered! {
    /// How a frame was unwound.
    Method {
        /// By a rule from `.eh_frame`.
        EhFrame = 0, Format::EhFrame.name();
        /// By a rule from `.sframe`.
        SFrame = 1, Format::SFrame.name();
        /// By a rule from `.debug_frame`.
        DebugFrame = 2, Format::DebugFrame.name();
        /// By a rule from ARM's exception tables.
        Ehabi = 3, Format::Ehabi.name();
        /// By its frame pointer.
        FramePointer = 4, "frame_pointer";
        /// As a signal frame that has no rule.
        Signal = 5, "signal";
        /// As a leaf with neither rule nor frame pointer, on the evidence of the stack.
        Leaf = 6, "leaf";
        /// By a rule that was read from its instructions.
        Code = 7, "code";
    }
}

numbered! {
    /// Why a walk ended.
    End {
        /// It reached the outermost frame, and has evidence of that.
        Complete = 0, "complete";
        /// The callchain is full, or the walker's own stack nearly is.
        DepthLimit = 1, "depth_limit";
        /// The code has no rule, none can be read from it, and it has no frame pointer.
        NoRule = 2, "no_rule";
        /// The same, but it has a rule with no closed form.
        UnsupportedRule = 3, "unsupported_rule";
        /// Its rule needs a register that a callee's did not restore.
        LostRegister = 4, "lost_register";
        /// The stack is not in memory.
        UnreadableStack = 5, "unreadable_stack";
        /// The caller's sp is misaligned or makes no progress.
        BadSp = 6, "bad_sp";
        /// The return address is not in executable memory.
        BadPc = 7, "bad_pc";
        /// It looks whole, but frames may be missing in the middle or at the end.
        Uncertain = 8, "uncertain";
        /// A frame's code had to be read, and this CPU had used up its time for that.
        OutOfBudget = 9, "out_of_budget";
        /// The kernel did not have the program's registers yet: the sample fell in its entry code,
        /// or in `exec`.
        KernelEntry = 10, "kernel_entry";
    }
}

impl Method {
    /// For each method, its letter in the tracepoint.
    pub const LETTERS: &[u8; Self::ALL.len()] = b"esdafglc";

    /// Its letter in the tracepoint.
    #[inline]
    pub fn letter(self) -> u8 {
        Self::LETTERS.get(self as usize).copied().unwrap_or(b'?')
    }

    /// The method with that letter.
    pub fn from_letter(letter: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.letter() == letter)
    }
}

impl From<Format> for Method {
    #[inline]
    fn from(format: Format) -> Self {
        match format {
            Format::EhFrame => Self::EhFrame,
            Format::SFrame => Self::SFrame,
            Format::DebugFrame => Self::DebugFrame,
            Format::Ehabi => Self::Ehabi,
        }
    }
}

impl End {
    /// Whether the walk stopped at a frame that it could not unwind.
    #[inline]
    pub fn is_broken(self) -> bool {
        !matches!(self, Self::Complete | Self::DepthLimit | Self::Uncertain)
    }
}

/// Fails to compile unless the numbers and letters are those of the header, whose bindings are the
/// module `$abi`. The matches have no wildcard, so a new variant cannot be forgotten.
#[macro_export]
macro_rules! check_against_header {
    ($abi:ident, $Method:ident, $End:ident) => {
        $crate::check_against_header!($abi, $Method: EhFrame = FRAMEWALK_METHOD_EH_FRAME,
            SFrame = FRAMEWALK_METHOD_SFRAME, DebugFrame = FRAMEWALK_METHOD_DEBUG_FRAME,
            Ehabi = FRAMEWALK_METHOD_EHABI, FramePointer = FRAMEWALK_METHOD_FRAME_POINTER,
            Signal = FRAMEWALK_METHOD_SIGNAL, Leaf = FRAMEWALK_METHOD_LEAF,
            Code = FRAMEWALK_METHOD_CODE);
        $crate::check_against_header!($abi, $End: Complete = FRAMEWALK_END_COMPLETE,
            DepthLimit = FRAMEWALK_END_DEPTH_LIMIT, NoRule = FRAMEWALK_END_NO_RULE,
            UnsupportedRule = FRAMEWALK_END_UNSUPPORTED_RULE,
            LostRegister = FRAMEWALK_END_LOST_REGISTER,
            UnreadableStack = FRAMEWALK_END_UNREADABLE_STACK, BadSp = FRAMEWALK_END_BAD_SP,
            BadPc = FRAMEWALK_END_BAD_PC, Uncertain = FRAMEWALK_END_UNCERTAIN,
            OutOfBudget = FRAMEWALK_END_OUT_OF_BUDGET, KernelEntry = FRAMEWALK_END_KERNEL_ENTRY);
        const _: () = {
            let [header @ .., 0] = $abi::FRAMEWALK_METHOD_LETTERS else {
                panic!()
            };
            assert!(u64::from_le_bytes(*header) == u64::from_le_bytes(*$Method::LETTERS));
            assert!($Method::ALL.len() <= $abi::FRAMEWALK_METHOD_SLOTS as usize);
            assert!($End::ALL.len() <= $abi::FRAMEWALK_END_SLOTS as usize);
        };
    };
    ($abi:ident, $type:ident: $($variant:ident = $constant:ident),*) => {
        const _: fn($type) = |value| match value {
            $($type::$variant => ()),*
        };
        $(const _: () = assert!($type::$variant as u32 == $abi::$constant);)*
    };
}
