/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The ClientHello is first lifted out of its records, then read as far as it has arrived. A field knows how
 * many of its bytes are still to come, which tells a hello that is unfinished from one that is wrong.
 */
#include "base/name.h"
#include "base/writer.h"
#include "parse/protocols.h"

enum { TLS_MAJOR = 3, RECORD_MAX = 16384, CLIENT_HELLO = 1, HANDSHAKE_HEADER = 4, VERSION_AND_RANDOM = 34 };
enum { EXTENSION_SERVER_NAME = 0, EXTENSION_ECH = 0xfe0d, NAME_TYPE_HOST = 0 };

struct field {
	struct cursor arrived;
	size_t awaited;
	bool *starved; /* set when a read fails only for want of awaited bytes */
};

static size_t field_size(const struct field *field) {
	return field->arrived.left + field->awaited;
}

static bool field_take(struct field *field, size_t size, struct field *part) {
	if (size > field_size(field))
		return false;
	struct cursor arrived = cursor_take_up_to(&field->arrived, size);
	*part = (struct field){ arrived, size - arrived.left, field->starved };
	field->awaited -= part->awaited;
	return true;
}

static bool field_has_arrived(const struct field *field) {
	if (field->awaited)
		*field->starved = true;
	return !field->awaited;
}

static bool field_number(struct field *field, size_t size, size_t *value) {
	struct field part;
	uint8_t byte;
	if (!field_take(field, size, &part) || !field_has_arrived(&part))
		return false;
	for (*value = 0; cursor_u8(&part.arrived, &byte);)
		*value = *value << 8 | byte;
	return true;
}

static bool field_vector(struct field *field, size_t length_size, struct field *body) {
	size_t length;
	return field_number(field, length_size, &length) && field_take(field, length, body);
}

static bool read_server_name(struct field extension, struct first_payload *out) {
	struct field list, name;
	size_t type;
	return field_vector(&extension, 2, &list) && !field_size(&extension) &&
	       field_number(&list, 1, &type) && type == NAME_TYPE_HOST && field_vector(&list, 2, &name) &&
	       !field_size(&list) && field_has_arrived(&name) && name_read(name.arrived, out->host);
}

static bool read_extensions(struct field extensions, struct first_payload *out) {
	while (field_size(&extensions)) {
		struct field body;
		size_t type;
		if (!field_number(&extensions, 2, &type) || (type == EXTENSION_SERVER_NAME && out->host[0]))
			return false;
		if (type == EXTENSION_ECH)
			out->encrypted_hello = true;
		if (!field_vector(&extensions, 2, &body) ||
		    (type == EXTENSION_SERVER_NAME && !read_server_name(body, out)))
			return false;
	}
	return true;
}

static bool read_hello(struct field hello, struct first_payload *out) {
	struct field rest = hello, fixed, session, ciphers, compression, extensions;
	if (!field_take(&rest, VERSION_AND_RANDOM, &fixed) || !field_vector(&rest, 1, &session) ||
	    !field_vector(&rest, 2, &ciphers) || !field_vector(&rest, 1, &compression))
		return false;
	if (field_size(&rest) &&
	    (!field_vector(&rest, 2, &extensions) || field_size(&rest) || !read_extensions(extensions, out)))
		return false;
	return field_has_arrived(&hello);
}

/* The size of a handshake message with its header; SIZE_MAX until that is known. */
static size_t message_size(struct cursor message) {
	uint32_t header;
	return cursor_u32(&message, &header) ? HANDSHAKE_HEADER + (header & 0xffffff) : SIZE_MAX;
}

/* Joins the records' contents up to the end of the first message, with which its last record must end. */
static bool join_records(struct cursor records, struct writer *message) {
	while (message->used < message_size(writer_written(message))) {
		uint8_t type = TLS_HANDSHAKE, major = TLS_MAJOR;
		uint16_t length;
		bool has_header = cursor_u8(&records, &type) && cursor_u8(&records, &major) &&
		                  cursor_skip(&records, 1) && cursor_u16(&records, &length);
		if (type != TLS_HANDSHAKE || major != TLS_MAJOR)
			return false;
		if (!has_header)
			return true;
		size_t end = message->used + length;
		writer_bytes(message, cursor_take_up_to(&records, length));
		if (length == 0 || length > RECORD_MAX || end > message_size(writer_written(message)))
			return false;
	}
	return true;
}

/* PARTIAL if a hello begins here. */
static enum first_payload_result recognise(struct cursor start) {
	uint8_t major, first;
	uint16_t length;
	if (!cursor_skip(&start, 1) || !cursor_u8(&start, &major))
		return FIRST_PAYLOAD_UNSURE;
	if (major != TLS_MAJOR)
		return FIRST_PAYLOAD_NAMELESS;
	if (!cursor_skip(&start, 1) || !cursor_u16(&start, &length) || !cursor_u8(&start, &first))
		return FIRST_PAYLOAD_UNSURE;
	/* Some servers skip empty records, so one must not make the hello behind it look nameless. */
	if (length == 0 && first == TLS_HANDSHAKE)
		return FIRST_PAYLOAD_MALFORMED;
	return first == CLIENT_HELLO ? FIRST_PAYLOAD_PARTIAL : FIRST_PAYLOAD_NAMELESS;
}

enum first_payload_result first_payload_read_tls(struct cursor start, struct first_payload *out) {
	enum first_payload_result result = recognise(start);
	out->kind = result == FIRST_PAYLOAD_NAMELESS ? FIRST_PAYLOAD_OTHER : FIRST_PAYLOAD_TLS;
	if (result != FIRST_PAYLOAD_PARTIAL)
		return result;

	uint8_t joined[FIRST_PAYLOAD_SIZE];
	struct writer writer = { .start = joined, .size = sizeof joined };
	if (!join_records(cursor_take_up_to(&start, sizeof joined), &writer))
		return FIRST_PAYLOAD_MALFORMED;

	bool starved = false;
	struct cursor message = writer_written(&writer);
	struct field hello = { message, message_size(message) - message.left, &starved };
	if (!cursor_skip(&hello.arrived, HANDSHAKE_HEADER))
		return FIRST_PAYLOAD_PARTIAL;
	if (!read_hello(hello, out) && !starved)
		return FIRST_PAYLOAD_MALFORMED;
	if (out->host[0])
		return FIRST_PAYLOAD_NAMED;
	return starved ? FIRST_PAYLOAD_PARTIAL : FIRST_PAYLOAD_NAMELESS;
}
