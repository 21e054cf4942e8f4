/* SPDX-License-Identifier: GPL-2.0 */
/* What subjects use before it is defined, or get from assembly and the linker. */
#ifndef LINKED_H
#define LINKED_H

typedef void function(void);

/* asm-*.S */
void cfa_in_registers(function *next);
void ra_in_register(function *next);
void indexed_cfa(function *next);
void over_masked_save(function *next);
void on_other_stack(function *next, void *top);
void irreducible(function *next);
void bare_leaf(function *next);
void bare_frame(function *next);
void forged_return(function *next, unsigned long address);

/* What a runtime knows of a stack that is not running. */
struct descriptor {
	long id;
	void *sp;
};

/* runtimes-*.S */
void lends_record(void);
void on_child_stack(function *next, void *top, struct descriptor *parent);
void takes_lock(function *next);
void interpreter(function *next);
void hides_zero(void);
void calls_over_zero(function *next);
void claims_to_be_outermost(function *next);

/* lazy.c */
void call_lazily(void);

/* timed.c */
void descend(int depth);

/* The assembly in rewrites.c */
extern char small[], large[], patched[];

/* The bounds of a program's code */
extern char _init[], etext[];

#endif
