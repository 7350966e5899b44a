/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The IP packets of a pcap or pcapng file. */
#pragma once

#include "wire/packet.h"

struct captured {
	uint64_t unix_ms;
	struct packet packet;
	bool well_formed;
};

typedef void capture_reader(const struct captured *captured, void *context);

/* Opens a file, or for "-" standard input. NULL once it has said why not. */
FILE *input_open(const char *path);
/* Looks at the first bytes, and puts them back. */
bool input_is_capture(FILE *input);

/* Closes `input`. Returns false once it has reported a fault; the packets before it have been read. */
bool capture_read(FILE *input, const char *path, capture_reader *read, void *context);
