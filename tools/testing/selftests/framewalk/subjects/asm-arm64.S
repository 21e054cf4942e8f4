/* SPDX-License-Identifier: GPL-2.0 */
/* Frames that only assembly makes. Each function calls the one in its first argument. */

#include "functions.inc"

.macro save reg
	str \reg, [sp, #-16]!
	.cfi_adjust_cfa_offset 16
	.cfi_rel_offset \reg, 0
.endm

.macro unsave reg
	ldr \reg, [sp], #16
	.cfi_adjust_cfa_offset -16
	.cfi_restore \reg
.endm

	.text

/* Overwrites the callee-saved registers that the others use. */
function clobbers
	.cfi_startproc
.irp reg, x30, x29, x28, x25, x22, x20, x19
	save \reg
	mov \reg, #0
.endr
	blr x0
.irp reg, x19, x20, x22, x25, x28, x29, x30
	unsave \reg
.endr
	ret
	.cfi_endproc
end clobbers

/* The CFA is in each register in turn, and has to be restored through a callee. */
function cfa_in_registers
	.cfi_startproc
.irp reg, x30, x29, x28, x25, x22, x20, x19, x0
	save \reg
.endr
.irp reg, x29, x28, x25, x22, x20, x19
	mov \reg, sp
	.cfi_def_cfa_register \reg
	ldr x0, [sp]
	sub sp, sp, #4096
	bl clobbers
	mov sp, \reg
	.cfi_def_cfa_register sp
.endr
/* These do not survive a call. */
.irp reg, x1, x9, x16
	mov \reg, sp
	.cfi_def_cfa_register \reg
	sub sp, sp, #256
	mov sp, \reg
	.cfi_def_cfa_register sp
.endr
.irp reg, x0, x19, x20, x22, x25, x28, x29, x30
	unsave \reg
.endr
	ret
	.cfi_endproc
end cfa_in_registers

function ra_in_register
	.cfi_startproc
	save x19
	mov x19, x30
	.cfi_register x30, x19
	bl clobbers
	mov x30, x19
	.cfi_restore x30
	unsave x19
	ret
	.cfi_endproc
end ra_in_register

/* The CFA is *(sp + 8 * x19 + 8) + 32. */
function indexed_cfa
	.cfi_startproc
	save x30
	save x19
	mov x9, sp
	.cfi_def_cfa_register x9
	mov x19, #5
	sub sp, sp, #64
	str x9, [sp, #48]
	.cfi_escape 0x0f, 10, 0x8f, 8, 0x83, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 32
	bl clobbers
	add sp, sp, #64
	.cfi_def_cfa sp, 32
	unsave x19
	unsave x30
	ret
	.cfi_endproc
end indexed_cfa

/* x19 is saved at ((CFA - 16) & -64) - 88, and the caller's CFA is in x19. */
function masked_save
	.cfi_startproc
	stp x29, x30, [sp, #-16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x29, sp
	.cfi_def_cfa_register x29
	and x9, x29, #-64
	sub sp, x9, #128
	str x19, [sp, #40]
	.cfi_escape 0x10, 19, 9, 0x40, 0x1c, 0x09, 0xc0, 0x1a, 0x11, 0xa8, 0x7f, 0x22
	mov x19, #0
	blr x0
	ldr x19, [sp, #40]
	.cfi_restore x19
	mov sp, x29
	ldp x29, x30, [sp], #16
	.cfi_def_cfa sp, 0
	.cfi_restore x29
	.cfi_restore x30
	ret
	.cfi_endproc
end masked_save

.macro with_cfa_in_x19 name, new_stack, call
function \name
	.cfi_startproc
	save x30
	save x19
	mov x19, sp
	.cfi_def_cfa_register x19
	\new_stack
	\call
	mov sp, x19
	.cfi_def_cfa_register sp
	unsave x19
	unsave x30
	ret
	.cfi_endproc
end \name
.endm

with_cfa_in_x19 over_masked_save, "sub sp, sp, #48", "bl masked_save"

/* Calls it on the stack whose top is in the second argument. */
with_cfa_in_x19 on_other_stack, "mov sp, x1", "blr x0"

/* Its CFA takes a division, which has no closed form. */
function irreducible
	.cfi_startproc
	save x30
	save x29
	mov x29, #0
	.cfi_escape 0x0f, 4, 0x8f, 32, 0x31, 0x1b
	blr x0
	.cfi_def_cfa sp, 32
	unsave x29
	unsave x30
	ret
	.cfi_endproc
end irreducible

/* Neither rule nor frame pointer. */
function bare_leaf
	mov x8, #4000
	svc #0
	mov x0, #0
	ret
end bare_leaf

/* The same with the argument in x30, which is code but follows no call. */
function bare_frame
	stp x29, x30, [sp, #-16]!
	mov x29, #0
	mov x30, x0
	mov x8, #4000
	svc #0
	ldp x29, x30, [sp], #16
	ret
end bare_frame

/* Takes its return address from the second argument. */
function forged_return
	.cfi_startproc
	stp x1, x30, [sp, #-16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x30, -16
	blr x0
	ldp x1, x30, [sp], #16
	ret
	.cfi_endproc
end forged_return

/* Never called: the marks that SFrame has from version 3 on. */
function marked_signal
	.cfi_startproc
	.cfi_signal_frame
	ret
	.cfi_endproc
end marked_signal

function marked_outermost
	.cfi_startproc
	.cfi_undefined x30
	ret
	.cfi_endproc
end marked_outermost

	.section .note.GNU-stack, "", %progbits
