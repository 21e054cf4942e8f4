// SPDX-License-Identifier: GPL-2.0

// A known chain that ends in copies of a size for which Go calls runtime.duffcopy.
package main

import "os"

type block struct{ words [120]uint64 }

var blocks [16]block

//go:noinline
func third(a, b *block) {
	*a, *b = *b, *a
}

//go:noinline
func second(round int) {
	for i := range blocks {
		third(&blocks[i], &blocks[(i+round|1)%len(blocks)])
	}
}

//go:noinline
func first(round int) {
	second(round)
	blocks[0].words[0]++
}

func main() {
	os.Stdout.WriteString("ready\n")
	for round := 0; ; round++ {
		first(round)
	}
}
