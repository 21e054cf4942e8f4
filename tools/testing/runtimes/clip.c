// SPDX-License-Identifier: GPL-2.0
/* Writes the film as YUV4MPEG, for the encoder of dav1d's input. */

#include <stdio.h>

#include "picture.h"

#define WIDTH 256
#define HEIGHT 144

int main(void)
{
	static unsigned char picture[WIDTH * HEIGHT * 3 / 2];

	printf("YUV4MPEG2 W%d H%d F25:1 Ip A1:1 C420jpeg\n", WIDTH, HEIGHT);
	for (int frame = 0; frame < FRAMES; frame++) {
		draw(picture, WIDTH, HEIGHT, frame);
		puts("FRAME");
		fwrite(picture, sizeof(picture), 1, stdout);
	}
	return 0;
}
