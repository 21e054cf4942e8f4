/* SPDX-License-Identifier: GPL-2.0 */
/* For assembly: the start and the end of a function. */

.macro function name
	.globl \name
	.type \name, %function
	.p2align 4
\name:
.endm

.macro end name
	.size \name, . - \name
.endm
