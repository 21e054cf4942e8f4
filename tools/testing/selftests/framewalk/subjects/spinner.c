// SPDX-License-Identifier: GPL-2.0
/* Spends 0.4 seconds in a function whose name the build chooses. */
#include <time.h>

#include "probe.h"

FRAME void SPIN(void)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC * 2 / 5; clock() < end;)
		for (long i = 0; i < 1000000; i++)
			KEEP();
}

int main(void)
{
	SPIN();
	return 0;
}
