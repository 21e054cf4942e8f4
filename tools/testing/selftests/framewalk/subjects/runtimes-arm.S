/* SPDX-License-Identifier: GPL-2.0 */
/* Frames such as language runtimes and hand-written libraries make. */

#include "functions.inc"

.macro probe
	mov ip, r7
	mov r7, #4000
	svc #0
	mov r7, ip
.endm

	.syntax unified
	.arm
	.text

/* Calls its first argument on another stack, which holds only the address of a descriptor. */
function on_child_stack
	.cfi_startproc
	push {r11, lr}
	.cfi_def_cfa_offset 8
	.cfi_offset r11, -8
	.cfi_offset lr, -4
	mov r11, #0
	str sp, [r2, #4]
	str r2, [r1, #-4]
	sub sp, r1, #8
	/* The CFA is *(*(sp + 4) + 4) + 8. */
	.cfi_escape 0x0f, 8, 0x7d, 4, 0x06, 0x23, 4, 0x06, 0x23, 8
	blx r0
	ldr ip, [sp, #4]
	ldr sp, [ip, #4]
	.cfi_def_cfa sp, 8
	pop {r11, pc}
	.cfi_endproc
end on_child_stack

/* The CFI leaves out the second push, and so takes a zero for the return address. */
.macro over_zero name, work
function \name
	.cfi_startproc
	str lr, [sp, #-8]!
	.cfi_def_cfa_offset 8
	.cfi_offset lr, -8
	mov r1, #0
	str r1, [sp, #-8]!
	\work
	add sp, sp, #8
	ldr pc, [sp], #8
	.cfi_endproc
end \name
.endm

over_zero hides_zero, probe
over_zero calls_over_zero, "blx r0"

function claims_to_be_outermost
	.cfi_startproc
	.cfi_undefined lr
	push {r4, lr}
	blx r0
	pop {r4, pc}
	.cfi_endproc
end claims_to_be_outermost

	.section .note.GNU-stack, "", %progbits
