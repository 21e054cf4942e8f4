// SPDX-License-Identifier: GPL-2.0
/* Multiplies matrices. */

#include <stdlib.h>

#include "driver.h"

#define N 64

enum { ROW_MAJOR = 101, AS_IT_IS = 111 };

void cblas_dgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, double alpha,
		 const double *a, int lda, const double *b, int ldb, double beta, double *c,
		 int ldc);

static double a[N * N], b[N * N], c[N * N];

void set_up(void)
{
	for (int i = 0; i < N * N; i++) {
		a[i] = drand48();
		b[i] = drand48();
	}
}

void work(void)
{
	cblas_dgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, N, N, N, 1, a, N, b, N, 0, c, N);
}
