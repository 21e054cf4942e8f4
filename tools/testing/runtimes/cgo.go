// SPDX-License-Identifier: GPL-2.0

// A known chain that goes from Go into C, which has cgo's default flags, and on into libc.
package main

/*
#include <stdio.h>

static __attribute__((noipa)) unsigned c_second(unsigned x)
{
	char text[32];

	for (int i = 0; i < 400; i++)
		x = x * 29 + (x >> 7);
	return x + snprintf(text, sizeof(text), "%u %x", x, x);
}

static __attribute__((noipa)) unsigned c_first(unsigned x)
{
	for (int i = 0; i < 400; i++)
		x = x * 31 + (x >> 9);
	return c_second(x) + 1;
}
*/
import "C"

import "os"

var kept [256][]uint32

//go:noinline
func second(x uint32) uint32 {
	numbers := make([]uint32, 32+x%32)
	for i := 0; i < 400; i++ {
		x = x*37 + x>>11
		numbers[i%32] = x
	}
	kept[x%256] = numbers
	return uint32(C.c_first(C.uint(x))) + 1
}

//go:noinline
func first(x uint32) uint32 {
	for i := 0; i < 400; i++ {
		x = x*41 + x>>13
	}
	return second(x) + 1
}

func main() {
	os.Stdout.WriteString("ready\n")
	for x, round := uint32(1), uint32(0); ; round++ {
		x = first(x + round)
	}
}
