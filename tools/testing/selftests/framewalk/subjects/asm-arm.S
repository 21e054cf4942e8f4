/* SPDX-License-Identifier: GPL-2.0 */
/* Frames that only assembly makes. Each function calls the one in its first argument. */

#include "functions.inc"

.macro save reg
	str \reg, [sp, #-8]!
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset \reg, 0
.endm

.macro unsave reg
	ldr \reg, [sp], #8
	.cfi_adjust_cfa_offset -8
	.cfi_restore \reg
.endm

	.syntax unified
	.arm
	.text

/* Overwrites the callee-saved registers that the others use. */
function clobbers
	.cfi_startproc
.irp reg, lr, r11, r10, r8, r7, r5, r4
	save \reg
	mov \reg, #0
.endr
	blx r0
.irp reg, r4, r5, r7, r8, r10, r11, lr
	unsave \reg
.endr
	bx lr
	.cfi_endproc
end clobbers

/* The CFA is in each register in turn, and has to be restored through a callee. */
function cfa_in_registers
	.cfi_startproc
.irp reg, lr, r11, r10, r8, r7, r5, r4, r0
	save \reg
.endr
.irp reg, r11, r10, r8, r7, r5, r4
	mov \reg, sp
	.cfi_def_cfa_register \reg
	ldr r0, [sp]
	sub sp, sp, #4096
	bl clobbers
	mov sp, \reg
	.cfi_def_cfa_register sp
.endr
.irp reg, r0, r4, r5, r7, r8, r10, r11, lr
	unsave \reg
.endr
	bx lr
	.cfi_endproc
end cfa_in_registers

function ra_in_register
	.cfi_startproc
	save r4
	mov r4, lr
	.cfi_register lr, r4
	bl clobbers
	mov lr, r4
	.cfi_restore lr
	unsave r4
	bx lr
	.cfi_endproc
end ra_in_register

/* The CFA is *(sp + 4 * r4 + 8) + 16. */
function indexed_cfa
	.cfi_startproc
	save lr
	save r4
	mov ip, sp
	.cfi_def_cfa_register ip
	mov r4, #5
	sub sp, sp, #64
	str ip, [sp, #28]
	.cfi_escape 0x0f, 10, 0x7d, 8, 0x74, 0, 0x34, 0x1e, 0x22, 0x06, 0x23, 16
	bl clobbers
	add sp, sp, #64
	.cfi_def_cfa sp, 16
	unsave r4
	unsave lr
	bx lr
	.cfi_endproc
end indexed_cfa

/* r4 is saved at ((CFA - 16) & -64) - 88, and the caller's CFA is in r4. */
function masked_save
	.cfi_startproc
	save lr
	save r11
	mov r11, sp
	.cfi_def_cfa_register r11
	bic ip, r11, #63
	sub sp, ip, #128
	str r4, [sp, #40]
	.cfi_escape 0x10, 4, 9, 0x40, 0x1c, 0x09, 0xc0, 0x1a, 0x11, 0xa8, 0x7f, 0x22
	mov r4, #0
	blx r0
	ldr r4, [sp, #40]
	.cfi_restore r4
	mov sp, r11
	.cfi_def_cfa_register sp
	unsave r11
	unsave lr
	bx lr
	.cfi_endproc
end masked_save

.macro with_cfa_in_r4 name, new_stack, call
function \name
	.cfi_startproc
	save lr
	save r4
	mov r4, sp
	.cfi_def_cfa_register r4
	\new_stack
	\call
	mov sp, r4
	.cfi_def_cfa_register sp
	unsave r4
	unsave lr
	bx lr
	.cfi_endproc
end \name
.endm

with_cfa_in_r4 over_masked_save, "sub sp, sp, #48", "bl masked_save"

/* Calls it on the stack whose top is in the second argument. */
with_cfa_in_r4 on_other_stack, "mov sp, r1", "blx r0"

/* Its CFA takes a division, which has no closed form. */
function irreducible
	.cfi_startproc
	save lr
	save r11
	mov r11, #0
	.cfi_escape 0x0f, 4, 0x7d, 16, 0x31, 0x1b
	blx r0
	.cfi_def_cfa sp, 16
	unsave r11
	unsave lr
	bx lr
	.cfi_endproc
end irreducible

/* Neither rule nor frame pointer. */
function bare_leaf
	mov ip, r7
	mov r7, #4000
	svc #0
	mov r7, ip
	bx lr
end bare_leaf

/* The same with the argument in lr, which is code but follows no call. */
function bare_frame
	push {r4, r7, r11, lr}
	mov r11, #0
	mov lr, r0
	mov r7, #4000
	svc #0
	pop {r4, r7, r11, pc}
end bare_frame

/* Takes its return address from the second argument. */
function forged_return
	.cfi_startproc
	push {r1, lr}
	.cfi_def_cfa_offset 8
	.cfi_offset lr, -8
	blx r0
	pop {r1, pc}
	.cfi_endproc
end forged_return

	.section .note.GNU-stack, "", %progbits
