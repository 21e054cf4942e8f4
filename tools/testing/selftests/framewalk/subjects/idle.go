// SPDX-License-Identifier: GPL-2.0

// Keeps its goroutine parked, so that the scheduler waits on the thread's own stack.
package main

import "time"

func main() {
	for {
		time.Sleep(5 * time.Millisecond)
	}
}
