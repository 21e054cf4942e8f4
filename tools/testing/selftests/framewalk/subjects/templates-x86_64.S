/* SPDX-License-Identifier: GPL-2.0 */
/* What generated.c copies and runs. Each template calls the first of a list with the rest. */

.macro call_next
	add	$8, %rdi
	call	*-8(%rdi)
.endm

	.text
	.globl	calls_early
	.globl	with_record, without_record, long_way_out, start_fiber, exit_of_fiber, a_call

with_record:
	push	%rbp
	mov	%rsp, %rbp
	call_next
	pop	%rbp
	ret

/* Its call ends within a word of its start. The callee gets the whole list. */
calls_early:
	push	%rbp
	mov	%rsp, %rbp
	call	*(%rdi)
	pop	%rbp
	ret

without_record:
	sub	$8, %rsp
	call_next
	add	$8, %rsp
	ret

long_way_out:
	push	%rbp
	xor	%ebp, %ebp
	call_next
	.rept	1200
	nopl	1(%rax)
	.endr
	pop	%rbp
	ret

a_call:
	.space	6
	call	*%rax

	.type	start_fiber, %function
start_fiber:
	mov	%rsi, %rsp
	xor	%ebp, %ebp
	push	%rdx
	jmp	*%rdi
exit_of_fiber:
	xor	%rdi, %rdi
	call	_exit@PLT
	hlt
	.size	start_fiber, . - start_fiber

	.section .note.GNU-stack, "", %progbits
