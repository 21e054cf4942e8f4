// SPDX-License-Identifier: GPL-2.0

// Probes once, from Go alone.
package main

import "syscall"

//go:noinline
func inner() {
	syscall.RawSyscall(4000, 0, 0, 0)
	syscall.Read(0, make([]byte, 1))
}

//go:noinline
func outer() {
	inner()
}

func main() {
	outer()
}
