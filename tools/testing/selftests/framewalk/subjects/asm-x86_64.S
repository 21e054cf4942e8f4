/* SPDX-License-Identifier: GPL-2.0 */
/* Frames that only assembly makes. Each function calls the one in its first argument. */

#include "functions.inc"

.macro save reg
	push %\reg
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset \reg, 0
.endm

.macro unsave reg
	pop %\reg
	.cfi_adjust_cfa_offset -8
	.cfi_restore \reg
.endm

	.text

/* Overwrites every callee-saved register. */
function clobbers
	.cfi_startproc
.irp reg, rbx, rbp, r12, r13, r14, r15
	save \reg
	xor %\reg, %\reg
.endr
	save rdi
	call *%rdi
.irp reg, rdi, r15, r14, r13, r12, rbp, rbx
	unsave \reg
.endr
	ret
	.cfi_endproc
end clobbers

/* The CFA is in each register in turn, and has to be restored through a callee. */
function cfa_in_registers
	.cfi_startproc
.irp reg, rbx, rbp, r12, r13, r14, r15
	save \reg
.endr
	save rdi
.irp reg, rbx, rbp, r12, r13, r14, r15
	mov %rsp, %\reg
	.cfi_def_cfa_register \reg
	mov (%rsp), %rdi
	sub $4096, %rsp
	call clobbers
	mov %\reg, %rsp
	.cfi_def_cfa_register rsp
.endr
/* These do not survive a call. */
.irp reg, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	mov %rsp, %\reg
	.cfi_def_cfa_register \reg
	and $-256, %rsp
	mov %\reg, %rsp
	.cfi_def_cfa_register rsp
.endr
.irp reg, rdi, r15, r14, r13, r12, rbp, rbx
	unsave \reg
.endr
	ret
	.cfi_endproc
end cfa_in_registers

function ra_in_register
	.cfi_startproc
	save rbx
	mov 8(%rsp), %rbx
	.cfi_register rip, rbx
	movq $0, 8(%rsp)
	call clobbers
	mov %rbx, 8(%rsp)
	.cfi_offset rip, -8
	unsave rbx
	ret
	.cfi_endproc
end ra_in_register

/* As in OpenSSL: the CFA is *(rsp + 8 * r12 + 8) + 8. */
function indexed_cfa
	.cfi_startproc
	mov %rsp, %rax
	.cfi_def_cfa_register rax
	push %r12
	.cfi_offset r12, -16
	mov $5, %r12d
	sub $64, %rsp
	mov %rax, 8(%rsp, %r12, 8)
	.cfi_escape 0x0f, 10, 0x77, 8, 0x7c, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8
	call clobbers
	mov 8(%rsp, %r12, 8), %rax
	.cfi_def_cfa rax, 8
	mov -8(%rax), %r12
	.cfi_restore r12
	mov %rax, %rsp
	.cfi_def_cfa_register rsp
	ret
	.cfi_endproc
end indexed_cfa

/* As in libmvec: r12 is saved at ((CFA - 8) & -64) - 88, and the caller's CFA is in r12. */
function masked_save
	.cfi_startproc
	save rbp
	mov %rsp, %rbp
	.cfi_def_cfa_register rbp
	lea 8(%rsp), %rsp
	and $-64, %rsp
	sub $128, %rsp
	mov %r12, 40(%rsp)
	.cfi_escape 0x10, 12, 14, 0x38, 0x1c, 0x0d, 0xc0, 0xff, 0xff, 0xff, 0x1a
	.cfi_escape 0x0d, 0xa8, 0xff, 0xff, 0xff, 0x22
	xor %r12d, %r12d
	call *%rdi
	mov 40(%rsp), %r12
	.cfi_restore r12
	leave
	.cfi_def_cfa rsp, 8
	.cfi_restore rbp
	ret
	.cfi_endproc
end masked_save

function over_masked_save
	.cfi_startproc
	save r12
	mov %rsp, %r12
	.cfi_def_cfa_register r12
	and $-64, %rsp
	sub $32, %rsp
	call masked_save
	mov %r12, %rsp
	.cfi_def_cfa_register rsp
	unsave r12
	ret
	.cfi_endproc
end over_masked_save

/* Calls it on the stack whose top is in the second argument. */
function on_other_stack
	.cfi_startproc
	save rbx
	mov %rsp, %rbx
	.cfi_def_cfa_register rbx
	mov %rsi, %rsp
	call *%rdi
	mov %rbx, %rsp
	.cfi_def_cfa_register rsp
	unsave rbx
	ret
	.cfi_endproc
end on_other_stack

/* Its CFA takes a division, which has no closed form. */
function irreducible
	.cfi_startproc
	save rbp
	xor %ebp, %ebp
	.cfi_escape 0x0f, 4, 0x77, 16, 0x31, 0x1b
	call *%rdi
	pop %rbp
	.cfi_def_cfa rsp, 8
	ret
	.cfi_endproc
end irreducible

/* Neither rule nor frame pointer. */
function bare_leaf
	mov $4000, %eax
	syscall
	nop
	ret
end bare_leaf

/* The same with more on the stack: the argument, which is code but follows no call. */
function bare_frame
	push %rbp
	xor %ebp, %ebp
	push %rdi
	push %rdi
	mov $4000, %eax
	syscall
	add $16, %rsp
	pop %rbp
	ret
end bare_frame

/* Takes its return address from the second argument. */
function forged_return
	.cfi_startproc
	push %rsi
	call *%rdi
	pop %rsi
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
	.cfi_undefined rip
	ret
	.cfi_endproc
end marked_outermost

	.section .note.GNU-stack, "", @progbits
