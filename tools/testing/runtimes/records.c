// SPDX-License-Identifier: GPL-2.0
/* Formats, parses, hashes and sorts some records: time in the C library and in callbacks. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define RECORDS 48

struct record {
	char *text;
	unsigned int hash;
};

static struct record records[RECORDS];

static __attribute__((noipa)) unsigned int hash(const char *text)
{
	unsigned int sum = 0;

	for (int round = 0; round < 8; round++)
		for (const char *at = text; *at; at++)
			sum = sum * 31 + *at;
	return sum;
}

static __attribute__((noipa)) void fill(struct record *record)
{
	char text[64];

	snprintf(text, sizeof(text), "%d item-%x %.3f", rand() % 1000, rand(), rand() / 977.0);
	record->text = strdup(text);
	require(record->text != NULL, "strdup");
	record->hash = hash(text) + strtol(text, NULL, 10);
}

static int compare(const void *left, const void *right)
{
	const struct record *a = left, *b = right;

	return strcmp(a->text, b->text) ?: (a->hash > b->hash) - (a->hash < b->hash);
}

void set_up(void)
{
	srand(1);
}

void work(void)
{
	for (int i = 0; i < RECORDS; i++)
		fill(&records[i]);
	qsort(records, RECORDS, sizeof(*records), compare);
	for (int i = 0; i < RECORDS; i++)
		free(records[i].text);
}
