/* SPDX-License-Identifier: GPL-2.0 */
/* Runs one function without rules as 64-bit code, then as 32-bit code, then as 64-bit again. */

#define NR_PROBE 4000
#define USER32_CS 0x23
#define USER_CS 0x33

#define FUNCTION(name) .type name, @function; name
#define END(name) .size name, . - name

	.text
FUNCTION(leaf64):
	mov $NR_PROBE, %eax
	syscall
	xor %eax, %eax			/* read() */
	xor %edi, %edi
	mov $answer, %esi
	mov $1, %edx
	syscall
	ret
END(leaf64)

/* Its bytes mean the same in both modes, but a push is as wide as the mode. */
FUNCTION(either):
	push %rbp
	push %rsi
	push %rdi
	call *%rax
	pop %rdi
	pop %rsi
	pop %rbp
	ret
END(either)

FUNCTION(wide):
	mov $leaf64, %eax
	call either
	ret
END(wide)

	.globl _start
FUNCTION(_start):
	.cfi_startproc
	.cfi_undefined rip
	mov $stack_end, %esp
	mov %ss, %eax
	mov %eax, %ds
	call wide
	call wide
	ljmp *to_32_bits
back:
	call wide
	mov $60, %eax			/* exit() */
	xor %edi, %edi
	syscall
	.cfi_endproc
END(_start)

	.code32
FUNCTION(leaf32):
	mov $NR_PROBE, %eax
	int $0x80
	mov $3, %eax			/* read() */
	xor %ebx, %ebx
	mov $answer, %ecx
	mov $1, %edx
	int $0x80
	ret
END(leaf32)

/* Its return address is where the 64-bit rule of either() would look for one. */
FUNCTION(narrow):
	sub $8, %esp
	mov $leaf32, %eax
	call either
	add $8, %esp
	ret
END(narrow)

FUNCTION(start32):
	call narrow
	call narrow
	ljmp $USER_CS, $back
END(start32)

	.data
to_32_bits:
	.long start32
	.word USER32_CS
answer:
	.byte 0
	.balign 16
	.zero 1024
stack_end:
	.zero 1024

	.section .note.GNU-stack, "", @progbits
