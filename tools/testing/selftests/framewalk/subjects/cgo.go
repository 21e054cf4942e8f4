// SPDX-License-Identifier: GPL-2.0

// Probes once, from C that Go has called.
package main

// #cgo CFLAGS: -O2 -fno-omit-frame-pointer
// #include "probe.h"
// FRAME static void c_inner(void) { PROBE(); }
// FRAME static void c_outer(void) { c_inner(); KEEP(); }
import "C"

//go:noinline
func outer() {
	C.c_outer()
}

func main() {
	outer()
}
