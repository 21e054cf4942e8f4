// SPDX-License-Identifier: GPL-2.0

// Stops for the judge, and then does what is hard to unwind in Go, round after round.
package main

import (
	"runtime"
	"syscall"
	_ "unsafe"
)

// A goroutine that is pinned is not handed to the threads that the judge holds.
//
//go:linkname pin runtime.procPin
func pin() int

// Of a size that the compiler copies and zeroes by a jump into the runtime's unrolled loops.
type block struct{ words [64]int }

var (
	kept   block
	counts = map[int]int{}
	heap   []byte
)

//go:noinline
func fresh(n int) (b block) {
	b.words[n%64] = n
	return
}

//go:noinline
func copies(n int) int {
	b := fresh(n)
	kept = b
	return b.words[0]
}

//go:noinline
func adder(n int) func(int) int {
	return func(m int) int { return copies(n) + m }
}

// Its frames are large, so that the stack soon has to grow.
//
//go:noinline
func descend(depth int, last func(int) int) int {
	var room [120]int
	room[depth%120] = depth
	if depth == 0 {
		return last(room[1])
	}
	return descend(depth-1, last) + room[2]
}

//go:noinline
func round(n int) {
	counts[n*7%61] += descend(n*3%40, adder(n))
	delete(counts, n*5%61)
	// A large object comes from the heap itself, by way of the system stack.
	if n%8 == 1 {
		heap = make([]byte, 33<<10)
	}
}

func init() {
	runtime.LockOSThread()
}

func main() {
	round(0)
	pid := syscall.Getpid()
	pin()
	syscall.RawSyscall(syscall.SYS_TGKILL, uintptr(pid), uintptr(pid), uintptr(syscall.SIGSTOP))
	// The collector is off, so this must end.
	for n := 1; n < 20000; n++ {
		round(n)
	}
}
