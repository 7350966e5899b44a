/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The one message of a unary gRPC call, read as its pieces arrive. A request's body is needed only for its
 * size, so that field is measured and let go. What is kept is a protobuf message of all the other fields.
 */
#pragma once

#include "base/cursor.h"

#define MESSAGE_BODY_SIZE (4 * MIB)
#define MESSAGE_KEPT_SIZE (320 * KIB) /* OpenShell sends 293 KiB at most */
#define MESSAGE_FIELDS 512            /* and 128 headers */

enum message_state {
	MESSAGE_PARTIAL,
	MESSAGE_WHOLE,
	/* These are final. */
	MESSAGE_MALFORMED,
	MESSAGE_COMPRESSED,
	MESSAGE_TOO_LARGE,
};

/* Starts zeroed, but for `body_field`. */
struct message {
	uint32_t body_field; /* its number; 0 if there is none */
	enum message_state state;
	size_t body_size;
	uint8_t *kept;
	size_t kept_size, capacity;

	/* Private. */
	enum { AT_FLAG, AT_SIZE, AT_TAG, AT_NUMBER, AT_LENGTH, AT_BYTES } stage;
	uint64_t number;
	unsigned digits, fields;
	size_t left, bytes_left; /* of the message, and of the field */
	size_t field_start;
	bool in_body;
};

enum message_state message_feed(struct message *message, struct cursor piece);
void message_release(struct message *message);
