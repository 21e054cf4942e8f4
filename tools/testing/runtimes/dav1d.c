// SPDX-License-Identifier: GPL-2.0
/* Decodes clip.ivf over and over, a frame at a time, in the calling thread. */

#include <dav1d/dav1d.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

#define FILE_HEADER 32
#define PACKET_HEADER 12

static Dav1dContext *decoder;
static unsigned char clip[1 << 20];
static size_t size, at = FILE_HEADER;

void set_up(void)
{
	FILE *file = fopen("clip.ivf", "rb");
	Dav1dSettings settings;

	require(file != NULL, "fopen");
	size = fread(clip, 1, sizeof(clip), file);
	require(feof(file), "fread");
	fclose(file);
	dav1d_default_settings(&settings);
	settings.n_threads = 1;
	require(!dav1d_open(&decoder, &settings), "dav1d_open");
}

void work(void)
{
	Dav1dPicture picture = {};
	Dav1dData data;
	uint32_t length;

	memcpy(&length, clip + at, sizeof(length));
	memcpy(dav1d_data_create(&data, length), clip + at + PACKET_HEADER, length);
	at += PACKET_HEADER + length;
	if (at >= size)
		at = FILE_HEADER;
	require(!dav1d_send_data(decoder, &data), "dav1d_send_data");
	require(!dav1d_get_picture(decoder, &picture), "dav1d_get_picture");
	dav1d_picture_unref(&picture);
}
