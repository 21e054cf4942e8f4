// SPDX-License-Identifier: GPL-2.0
/* Decompresses letters of uneven frequency. Few of them repeat, so most are Huffman-coded. */

#include <stdlib.h>
#include <zstd.h>

#include "driver.h"

static char text[128 << 10], packed[ZSTD_COMPRESSBOUND(sizeof(text))];
static size_t size;
static ZSTD_DCtx *context;

void set_up(void)
{
	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = ' ' + rand() % (1 + rand() % 90);
	size = ZSTD_compress(packed, sizeof(packed), text, sizeof(text), ZSTD_CLEVEL_DEFAULT);
	context = ZSTD_createDCtx();
	require(context && !ZSTD_isError(size), "ZSTD_compress");
}

void work(void)
{
	size_t length = ZSTD_decompressDCtx(context, text, sizeof(text), packed, size);

	require(length == sizeof(text), "ZSTD_decompressDCtx");
}
