// SPDX-License-Identifier: GPL-2.0
/* Encodes the film forwards and backwards, a frame at a time, in the calling thread. */

#include <stdint.h>
#include <x264.h>

#include "driver.h"
#include "picture.h"

#define WIDTH 96
#define HEIGHT 64

static x264_t *encoder;
static x264_picture_t film[FRAMES];

void set_up(void)
{
	x264_param_t settings;

	/* Without lookahead, all frames take about as long. */
	require(!x264_param_default_preset(&settings, "medium", "zerolatency"), "the preset");
	settings.i_width = WIDTH;
	settings.i_height = HEIGHT;
	settings.i_threads = 1;
	settings.i_log_level = X264_LOG_ERROR;
	encoder = x264_encoder_open(&settings);
	require(encoder != NULL, "x264_encoder_open");
	for (int i = 0; i < FRAMES; i++) {
		require(!x264_picture_alloc(&film[i], X264_CSP_I420, WIDTH, HEIGHT), "a picture");
		draw(film[i].img.plane[0], WIDTH, HEIGHT, i);
	}
}

void work(void)
{
	static int64_t now;
	x264_picture_t *in = &film[labs(now % (2 * FRAMES - 2) - (FRAMES - 1))], out;
	x264_nal_t *units;
	int count;

	in->i_pts = now++;
	require(x264_encoder_encode(encoder, &units, &count, in, &out) > 0, "encoding");
}
