/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The framing of HTTP/1 between a client and its proxy. If the proxy saw a request where the judge saw a
 * body, that request would go unjudged. So whatever two programs might frame differently is malformed.
 */
#include "parse/http_part.h"

#include "parse/http_syntax.h"

#define SMALL_CHUNK 1024 /* these are read many at a time */

struct framing {
	bool has_host, has_length, chunked;
	uint64_t length;
};

static bool is_word(struct cursor text, const char *lower) {
	return text.left == strlen(lower) && begins_with(text, lower);
}

static bool is_field_byte(uint8_t byte) {
	return is_visible(byte) || is_blank(byte);
}

static bool is_hex_digit(uint8_t byte) {
	return ascii_is_digit(byte) || is_one_of(ascii_lower(byte), "abcdef");
}

static bool is_extension_byte(uint8_t byte) {
	return is_token_byte(byte) || byte == ';' || byte == '=';
}

static bool is_not_slash(uint8_t byte) {
	return byte != '/';
}

/* Only a proxy may end a line with a bare LF. */
static enum http_result take_whole_line(struct cursor *c, bool from_proxy, struct cursor *line) {
	size_t size = c->left;
	enum line_end end = take_line(c, is_field_byte, line);
	if (end != LINE_WHOLE)
		return end == LINE_BROKEN ? HTTP_MALFORMED : HTTP_PARTIAL;
	return from_proxy || size - c->left == line->left + 2 ? HTTP_WHOLE : HTTP_MALFORMED;
}

static bool take_number(struct cursor *c, unsigned base, uint64_t *number) {
	enum { DIGITS = 15 };
	struct cursor digits = cursor_take_while(c, base == 16 ? is_hex_digit : ascii_is_digit);
	bool fits = digits.left && digits.left <= DIGITS;
	*number = 0;
	for (uint8_t digit; fits && cursor_u8(&digits, &digit);)
		*number = *number * base +
		          (unsigned)(ascii_is_digit(digit) ? digit - '0' : ascii_lower(digit) - 'a' + 10);
	return fits;
}

/* Some resolvers read "127.1" and "0x7f000001" as addresses, which a policy would take for names. */
static bool is_disguised_address(const char *host) {
	const char *dot = strrchr(host, '.'), *label = dot ? dot + 1 : host;
	struct cursor rest = { (const uint8_t *)label, strlen(label) };
	cursor_take_while(&rest, cursor_skip_text(&rest, "0x") ? is_hex_digit : ascii_is_digit);
	return !rest.left && !address_parse(host, &(struct address){ 0 });
}

/* `out->port` comes in as the scheme's, if there is a scheme. */
static bool read_authority(struct cursor text, struct http_part *out) {
	if (!name_read_authority(text, out->host) || is_disguised_address(out->host))
		return false;
	const uint8_t *colon = memrchr(text.at, ':', text.left);
	uint64_t port;
	if (!colon || text.at[text.left - 1] == ']')
		return out->port;
	cursor_skip(&text, (size_t)(colon - text.at) + 1);
	if (begins_with(text, "0") || !take_number(&text, 10, &port))
		return false;
	out->port = (uint16_t)port;
	return true;
}

static bool read_target(struct cursor target, struct http_part *out) {
	if (out->connect)
		return read_authority(target, out);
	struct cursor scheme = cursor_take_while(&target, ascii_is_alphanumeric);
	out->port = is_word(scheme, "http") ? 80 : is_word(scheme, "https") ? 443 : 0;
	return out->port && cursor_skip_text(&target, "://") &&
	       read_authority(cursor_take_while(&target, is_not_slash), out);
}

static bool take_only_word(struct cursor value, struct cursor *word) {
	cursor_take_while(&value, is_blank);
	*word = cursor_take_while(&value, is_visible);
	cursor_take_while(&value, is_blank);
	return !value.left;
}

static bool read_field(struct cursor line, const char *target, struct framing *framing) {
	struct cursor name = cursor_take_while(&line, is_token_byte), word;
	bool framed = framing->has_length || framing->chunked;
	if (!name.left || !cursor_skip_text(&line, ":"))
		return false;
	bool one_word = take_only_word(line, &word);
	if (is_word(name, "content-length"))
		return framing->has_length =
		               !framed && one_word && take_number(&word, 10, &framing->length) && !word.left;
	if (is_word(name, "transfer-encoding"))
		return framing->chunked = !framed && one_word && is_word(word, "chunked");
	if (!*target || !is_word(name, "host"))
		return true;
	char host[HOST_SIZE];
	return framing->has_host = !framing->has_host && one_word && name_read_authority(word, host) &&
	                           strcmp(host, target) == 0;
}

/* Reads up to the empty line, and says what follows it. */
static enum http_result read_fields(struct cursor *c, bool from_proxy, struct framing *framing,
                                    struct http_part *out) {
	struct cursor line;
	enum http_result result;
	while ((result = take_whole_line(c, from_proxy, &line)) == HTTP_WHOLE && line.left)
		if (!read_field(line, out->host, framing))
			return HTTP_MALFORMED;
	out->body = framing->length;
	out->next = framing->chunked ? HTTP_NEXT_CHUNK : HTTP_NEXT_HEAD;
	return result;
}

static enum http_result read_request(struct cursor *c, struct http_part *out) {
	struct framing framing = { 0 };
	struct cursor line;
	enum http_result result = take_whole_line(c, false, &line);
	if (result != HTTP_WHOLE || !line.left) /* old clients send an empty line after a body */
		return result;
	struct cursor method = cursor_take_while(&line, is_token_byte);
	out->connect = cursor_is_text(method, "CONNECT");
	if (!method.left || out->connect != is_word(method, "connect") || !cursor_skip_text(&line, " ") ||
	    !read_target(cursor_take_while(&line, is_visible), out))
		return HTTP_MALFORMED;
	bool old = cursor_is_text(line, " HTTP/1.0");
	if (!old && !cursor_is_text(line, " HTTP/1.1"))
		return HTTP_MALFORMED;
	result = read_fields(c, false, &framing, out);
	/* A proxy may ignore the length of these. */
	bool bodiless =
		out->connect || is_word(method, "get") || is_word(method, "head") || is_word(method, "trace");
	return (framing.chunked && (old || bodiless)) || (framing.length && bodiless) ? HTTP_MALFORMED
	                                                                              : result;
}

/* The answer to a CONNECT. */
static enum http_result read_reply(struct cursor *c, struct http_part *out) {
	struct framing framing = { 0 };
	struct cursor line;
	uint64_t minor, status;
	enum http_result result = take_whole_line(c, true, &line);
	if (result != HTTP_WHOLE)
		return result;
	if (!cursor_skip_text(&line, "HTTP/1.") || !take_number(&line, 10, &minor) ||
	    !cursor_take_while(&line, is_blank).left || !take_number(&line, 10, &status) || status < 100 ||
	    status > 999)
		return HTTP_MALFORMED;
	out->status = (uint16_t)status;
	result = read_fields(c, true, &framing, out);
	if (status < 300) {
		out->body = 0;
		out->next = HTTP_NEXT_HEAD;
	} else if (!framing.has_length && !framing.chunked) {
		out->body = UINT64_MAX;
	}
	return result;
}

/* The line that gives a chunk's size, or the empty one that ends a chunk. */
static enum http_result read_chunk_line(struct cursor *c, struct http_part *out) {
	struct cursor line;
	enum http_result result = take_whole_line(c, false, &line);
	if (result != HTTP_WHOLE)
		return result;
	if (out->next == HTTP_NEXT_CHUNK_END) {
		out->next = HTTP_NEXT_CHUNK;
		out->body = 0;
		return line.left ? HTTP_MALFORMED : HTTP_WHOLE;
	}
	if (!take_number(&line, 16, &out->body))
		return HTTP_MALFORMED;
	if (cursor_skip_text(&line, ";"))
		cursor_take_while(&line, is_extension_byte);
	out->next = out->body ? HTTP_NEXT_CHUNK_END : HTTP_NEXT_TRAILER;
	return line.left ? HTTP_MALFORMED : HTTP_WHOLE;
}

/* One line, and then as many as are whole and have only small chunks between them. */
static enum http_result read_chunks(struct cursor *c, struct http_part *out) {
	enum http_result result = read_chunk_line(c, out);
	while (result == HTTP_WHOLE && out->next != HTTP_NEXT_TRAILER && out->body < SMALL_CHUNK) {
		struct cursor rest = *c;
		struct http_part further = *out;
		if (!cursor_skip(&rest, out->body) || read_chunk_line(&rest, &further) != HTTP_WHOLE)
			break;
		*c = rest;
		*out = further;
	}
	return result;
}

static enum http_result read_trailer(struct cursor *c, struct http_part *out) {
	struct framing framing = { 0 };
	enum http_result result = read_fields(c, false, &framing, out);
	return framing.has_length || framing.chunked ? HTTP_MALFORMED : result;
}

void http_part_read(enum parse_kind kind, struct cursor bytes, struct http_part *out) {
	struct cursor rest = bytes;
	enum http_result result;
	*out = (struct http_part){ 0 };
	if (kind == PARSE_REQUEST) {
		result = read_request(&rest, out);
	} else if (kind == PARSE_REPLY) {
		result = read_reply(&rest, out);
	} else if (kind == PARSE_TRAILER) {
		result = read_trailer(&rest, out);
	} else {
		out->next = kind == PARSE_CHUNK ? HTTP_NEXT_CHUNK : HTTP_NEXT_CHUNK_END;
		result = read_chunks(&rest, out);
	}
	if (result == HTTP_WHOLE)
		out->size = (uint32_t)(bytes.left - rest.left);
	else
		*out = (struct http_part){ 0 };
	out->result = result;
}
