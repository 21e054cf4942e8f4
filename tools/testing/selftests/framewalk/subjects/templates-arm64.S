/* SPDX-License-Identifier: GPL-2.0 */
/* What generated.c copies and runs. Each template calls the first of a list with the rest. */

.macro call_next
	ldr	x1, [x0], 8
	blr	x1
.endm

	.text
	.globl	calls_early
	.globl	with_record, without_record, long_way_out, start_fiber, exit_of_fiber, a_call

calls_early:
with_record:
	stp	x29, x30, [sp, -16]!
	mov	x29, sp
	call_next
	ldp	x29, x30, [sp], 16
	ret

without_record:
	str	x30, [sp, -16]!
	call_next
	ldr	x30, [sp], 16
	ret

long_way_out:
	stp	x29, x30, [sp, -16]!
	mov	x29, 0
	call_next
	.rept	1200
	add	x2, x2, 1
	.endr
	ldp	x29, x30, [sp], 16
	ret

a_call:
	.space	4
	blr	x1

	.type	start_fiber, %function
start_fiber:
	mov	sp, x1
	mov	x29, 0
	mov	x30, x2
	ret	x0
exit_of_fiber:
	mov	x0, 0
	bl	_exit
	.size	start_fiber, . - start_fiber

	.section .note.GNU-stack, "", %progbits
