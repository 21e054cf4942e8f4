/* SPDX-License-Identifier: GPL-2.0 */
/* Frames such as language runtimes and hand-written libraries make. */

#include "functions.inc"

.macro probe
	mov x8, #4000
	svc #0
.endm

	.text

/* It is entered part of the way in, and has neither a rule nor a frame. */
function unrolled
.rept 8
	mov x9, #0
.endr
.Lpart_way:
.rept 8
	mov x9, #0
.endr
	probe
	mov x9, #0
	/* At the return, the record is still the frame pointer's though the function seems done. */
	probe
	ret
end unrolled

/* Makes its callee's frame record below sp, where Go does. */
function lends_record
	stp x29, x30, [sp, #-16]!
	mov x29, sp
	adr x10, 1f
	stp x29, x10, [sp, #-24]
	sub x29, sp, #24
	bl .Lpart_way
1:	mov x29, sp
	ldp x29, x30, [sp], #16
	ret
end lends_record

/* Calls its first argument on another stack, which holds only the address of a descriptor. */
function on_child_stack
	.cfi_startproc
	stp x29, x30, [sp, #-16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x29, #0
	mov x9, sp
	str x9, [x2, #8]
	str x2, [x1, #-8]
	sub sp, x1, #16
	/* The CFA is *(*(sp + 8) + 8) + 16. */
	.cfi_escape 0x0f, 8, 0x8f, 8, 0x06, 0x23, 8, 0x06, 0x23, 16
	blr x0
	ldr x9, [sp, #8]
	ldr x9, [x9, #8]
	mov sp, x9
	.cfi_def_cfa sp, 16
	ldp x29, x30, [sp], #16
	.cfi_def_cfa_offset 0
	.cfi_restore x29
	.cfi_restore x30
	ret
	.cfi_endproc
end on_child_stack

/* The CFI leaves out the second push, and so takes a zero for the return address. */
.macro over_zero name, work
function \name
	.cfi_startproc
	str x30, [sp, #-16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x30, -16
	stp xzr, xzr, [sp, #-16]!
	\work
	add sp, sp, #16
	ldr x30, [sp], #16
	.cfi_def_cfa_offset 0
	.cfi_restore x30
	ret
	.cfi_endproc
end \name
.endm

over_zero hides_zero, probe
over_zero calls_over_zero, "blr x0"

function claims_to_be_outermost
	.cfi_startproc
	.cfi_undefined x30
	str x30, [sp, #-16]!
	blr x0
	ldr x30, [sp], #16
	ret
	.cfi_endproc
end claims_to_be_outermost

	.section .note.GNU-stack, "", %progbits
