/* SPDX-License-Identifier: GPL-2.0 */
/* A made-up film: tiles of texture that drift at different speeds, with some grain. */
#ifndef PICTURE_H
#define PICTURE_H

#include <stdlib.h>

#define FRAMES 30

static inline int wave(int at, int period)
{
	return abs(at % (2 * period) - period) * 64 / period;
}

/* Draws the three planes of a 4:2:0 picture, one after the other. */
static inline void draw(unsigned char *pixel, int width, int height, int frame)
{
	for (int plane = 0; plane < 3; plane++) {
		int step = plane ? 2 : 1;

		for (int y = 0; y < height; y += step) {
			for (int x = 0; x < width; x += step) {
				int tile = x / 56 + y / 40 * 3;
				int u = 4 * x + frame * (tile % 7), v = 4 * y + frame * (tile % 5);

				*pixel++ = 24 + wave(u, 37 + 9 * tile) + wave(u + 2 * v, 91) +
					   wave(u * v / 256, 53 + 40 * plane) + rand() % 6;
			}
		}
	}
}

#endif
