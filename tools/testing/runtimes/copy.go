// SPDX-License-Identifier: GPL-2.0

// A known chain that ends in copies of sizes for which Go calls runtime.duffcopy.
package main

import "os"

// The smaller a copy is, the later it enters duffcopy.
type block struct {
	small  [2][16]uint64
	medium [2][48]uint64
	large  [120]uint64
}

var blocks [8]block

//go:noinline
func third(a, b *block) {
	for i := range a.small {
		a.small[i], b.small[i] = b.small[i], a.small[i]
		a.medium[i] = b.medium[i]
	}
	a.large = b.large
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
	blocks[0].large[0]++
}

func main() {
	os.Stdout.WriteString("ready\n")
	for round := 0; ; round++ {
		first(round)
	}
}
