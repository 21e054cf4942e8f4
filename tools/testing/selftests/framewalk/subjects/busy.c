// SPDX-License-Identifier: GPL-2.0
/* Stops for the judge, and then does ordinary work for ever. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "probe.h"

#define KEYS 6

struct node {
	struct node *left, *right;
	int key;
};

FRAME int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

FRAME struct node *insert(struct node *tree, int key)
{
	if (!tree) {
		tree = calloc(1, sizeof(*tree));
		tree->key = key;
	} else if (compare(&key, &tree->key) < 0) {
		tree->left = insert(tree->left, key);
	} else {
		tree->right = insert(tree->right, key);
	}
	return tree;
}

/* The compiler makes its frame only after the first test, and its last call is a jump. */
FRAME void visit(struct node *tree, void (*action)(void *))
{
	if (!tree)
		return;
	visit(tree->left, action);
	visit(tree->right, action);
	action(tree);
}

/* Its frame has no fixed size. */
FRAME int digits(int number, int room)
{
	char text[room];

	snprintf(text, room, "%d", number);
	return strlen(text);
}

FRAME int turn(int seed)
{
	struct node *tree = NULL;
	int keys[KEYS];

	for (int i = 0; i < KEYS; i++) {
		keys[i] = (seed + i) * 7919 % 101;
		tree = insert(tree, keys[i]);
	}
	qsort(keys, KEYS, sizeof(*keys), compare);
	visit(tree, free);
	return digits(keys[0], 16 + seed % 32) + seed;
}

int main(void)
{
	int seed = turn(0);

	raise(SIGSTOP);
	for (;;)
		seed = turn(seed) % 1000;
}
