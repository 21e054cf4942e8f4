/* SPDX-License-Identifier: GPL-2.0 */
/* Frames such as language runtimes and hand-written libraries make. */

#include "functions.inc"

.macro probe
	mov $4000, %eax
	syscall
.endm

	.text

/* It is entered part of the way in, and has neither a rule nor a frame. */
function unrolled
.rept 8
	xor %edx, %edx
.endr
.Lpart_way:
.rept 8
	xor %edx, %edx
.endr
	probe
	xor %edx, %edx
	/* At the return, the record is still the frame pointer's though the function seems done. */
	probe
	ret
end unrolled

/* Makes its callee's frame record below sp. The call itself fills in the second word. */
function lends_record
	push %rbp
	mov %rsp, %rbp
	sub $32, %rsp
	mov %rbp, -16(%rsp)
	lea -16(%rsp), %rbp
	call .Lpart_way
	mov (%rbp), %rbp
	add $32, %rsp
	pop %rbp
	ret
end lends_record

/* Calls its first argument on another stack, which holds only the address of a descriptor. */
function on_child_stack
	.cfi_startproc
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset rbp, -16
	xor %ebp, %ebp
	mov %rsp, 8(%rdx)
	mov %rdx, -8(%rsi)
	lea -16(%rsi), %rsp
	/* The CFA is *(*(sp + 8) + 8) + 16. */
	.cfi_escape 0x0f, 8, 0x77, 8, 0x06, 0x23, 8, 0x06, 0x23, 16
	call *%rdi
	mov 8(%rsp), %rdx
	mov 8(%rdx), %rsp
	.cfi_def_cfa rsp, 16
	pop %rbp
	.cfi_def_cfa_offset 8
	.cfi_restore rbp
	ret
	.cfi_endproc
end on_child_stack

/* Leaves for its slow path by a jump, and is come back to by one. */
function takes_lock
	.cfi_startproc
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset rbp, -16
	xor %ebp, %ebp
	jmp .Lslow_path
.Llocked:
	pop %rbp
	.cfi_def_cfa_offset 8
	.cfi_restore rbp
	ret
	.cfi_endproc
end takes_lock

/* When the pc is at `place`, the return address is the pc plus its distance to .Llocked. */
.macro goes_back_from place
	.cfi_escape 0x16, 16, 2, 0x80, (.Llocked - \place) & 0x7f
.endm

function slow_path
	.cfi_startproc
.Lslow_path:
	.cfi_def_cfa_offset 0
	goes_back_from .Lslow_path
	sub $144, %rsp
	.cfi_def_cfa_offset 144
	goes_back_from .Lprobed
	probe
.Lprobed:
	nop
	goes_back_from .Lcalled
	call *%rdi
.Lcalled:
	add $144, %rsp
	.cfi_def_cfa_offset 0
	goes_back_from .Lleaving
.Lleaving:
	jmp .Llocked
	.cfi_endproc
end slow_path

/* The CFI leaves out a push, and so takes the zero for the return address. */
.macro over_zero name, work
function \name
	.cfi_startproc
	xor %edx, %edx
	push %rdx
	\work
	pop %rdx
	ret
	.cfi_endproc
end \name
.endm

over_zero hides_zero, probe
over_zero calls_over_zero, "call *%rdi"

/* One rule for all of it, which holds between its prologue and its epilogue. */
function interpreter
	.cfi_startproc
	.cfi_def_cfa_offset 48
	.cfi_offset rbp, -16
	.cfi_offset rbx, -24
	push %rbp
	push %rbx
	sub $24, %rsp
	mov %rsp, %rbx
	mov %rdi, %rbp
	jmp trace
.Lside_exit:
	call *%rbp
	/* It goes on by a number that the runtime keeps, which no reader can know. */
	sub %rsp, %rbx
	add %rbx, %rsp
	add $24, %rsp
	pop %rbx
	pop %rbp
	ret
	.cfi_endproc
end interpreter

	.skip 8192, 0xcc

/* Makes room for itself in the interpreter's frame, and leaves without giving it back. */
function trace
	mov $12, %ecx
1:	push $0
	loop 1b
	xor %edx, %edx
	probe
	call *%rbp
	push $1
	push $0
	jmp .Lside_exit
end trace

function claims_to_be_outermost
	.cfi_startproc
	.cfi_undefined rip
	push %rdx
	call *%rdi
	pop %rdx
	ret
	.cfi_endproc
end claims_to_be_outermost

	.section .note.GNU-stack, "", @progbits
