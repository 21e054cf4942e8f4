// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! x86's opcode maps, with a letter for each opcode and 16 opcodes to a group.

/// What follows an opcode.
///
/// `.` nothing, `m` ModRM, `b` one byte, `w` two, `z` two or four, `v` as many as the operand has,
/// `a` an address, `B` and `Z` ModRM before `b` and `z`, `t` ModRM and an immediate for `test`.
/// `p` is a prefix, `e` an escape and `?` unknown.
pub(super) static OPERANDS: [[u8; 256]; 2] = [
    *b"mmmmbz??mmmmbz?e\
       mmmmbz??mmmmbz??\
       mmmmbzp?mmmmbzp?\
       mmmmbzp?mmmmbzp?\
       ................\
       ................\
       ??emppppzZbB????\
       bbbbbbbbbbbbbbbb\
       BZ?Bmmmmmmmmmmme\
       ..........?.....\
       aaaa....bz......\
       bbbbbbbbvvvvvvvv\
       BBw.eeBZ?.??.b??\
       mmmm???.mmmmmmmm\
       bbbb????zz?b????\
       p?pp..tt..??..mm",
    *b"mmmm?.?????.?m??\
       mmmmmmmmmmmmmmmm\
       ????????mmmmmmmm\
       ?.?.????e?e?????\
       mmmmmmmmmmmmmmmm\
       mmmmmmmmmmmmmmmm\
       mmmmmmmmmmmmmmmm\
       BBBBmmm.????mmmm\
       zzzzzzzzzzzzzzzz\
       mmmmmmmmmmmmmmmm\
       ??.mBm?????mBmmm\
       mm?m??mmm?Bmmmmm\
       mmBmBBBm........\
       mmmmmmmmmmmmmmmm\
       mmmmmmmmmmmmmmmm\
       mmmmmmmmmmmmmmm?",
];

/// The general registers that an opcode writes.
///
/// `.` none, `r` ModRM's reg, `m` its r/m, `x` both, `o` the one in the opcode, and in
/// capitals the same for bytes. `a` rax, `d` rax and rdx, `s` those of string instructions, `c` all
/// four of `cpuid`. `*` needs a closer look.
pub(super) static WRITES: [[u8; 256]; 2] = [
    *b"**R*aa..MmRraa..\
       MmRraa..MmRraa..\
       MmRraa..M*R*aa..\
       MmRraa...*.*....\
       oooooooooooooooo\
       ****************\
       ...*....****....\
       ****************\
       **.*..XxM*R*m*.*\
       ********ad..**.a\
       a*..ssss..ssssss\
       OOOOOOOO********\
       Mm**..**.*..**..\
       MmMm...a.......*\
       ****....**.*....\
       ....*.**......M*",
    *b"**rr.*.....*....\
       ..............**\
       ............**..\
       .d.d............\
       rrrrrrrrrrrrrrrr\
       r...............\
       ................\
       ..............*.\
       ****************\
       MMMMMMMMMMMMMMMM\
       ..c.mm.....mmm*r\
       **.m..rrr.*mrrrr\
       Xx...r.*oooooooo\
       .......r........\
       ................\
       ................",
];
