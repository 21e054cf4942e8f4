// SPDX-License-Identifier: GPL-2.0
/* A frame whose size depends on the vector length, which the argument gives in bytes. */
#include <arm_sve.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "probe.h"

FRAME void leaf(svint8_t *vector)
{
	PROBE();
}

FRAME void scalable(void)
{
	svint8_t first = svdup_s8(1), second = svdup_s8(2);

	leaf(&first);
	asm volatile("" : : "r"(&second) : "memory");
}

int main(int argc, char **argv)
{
	int bytes = atoi(argv[1]);

	if ((prctl(PR_SVE_SET_VL, bytes) & PR_SVE_VL_LEN_MASK) != bytes)
		return 1;
	scalable();
	return 0;
}
