/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Other protocols open with a line of words too, so the request line is given up at the first byte that no
 * request could have. Once it is surely HTTP, whatever two servers might read differently is malformed.
 */
#include "parse/http_syntax.h"
#include "parse/protocols.h"

struct request_line {
	struct cursor method, target, version;
	struct cursor rest; /* whatever follows the third word */
	bool single_spaced;
};

static bool is_scheme_byte(uint8_t byte) {
	return ascii_is_alphanumeric(byte) || is_one_of(byte, "+-.");
}

static bool is_authority_byte(uint8_t byte) {
	return !is_one_of(byte, "/?#");
}

static bool is_newline(uint8_t byte) {
	return byte == '\r' || byte == '\n';
}

static bool is_request_line_byte(uint8_t byte) {
	return is_visible(byte) || is_blank(byte);
}

static bool is_header_byte(uint8_t byte) {
	return byte && !is_newline(byte);
}

static bool is_header_name_byte(uint8_t byte) {
	return is_visible(byte) && byte != ':';
}

static bool is_known_method(struct cursor method) {
	static const char *const methods[] = { "GET",      "POST",      "PUT",    "HEAD",  "DELETE",
		                               "OPTIONS",  "PATCH",     "TRACE",  "QUERY", "CONNECT",
		                               "PROPFIND", "PROPPATCH", "MKCOL",  "COPY",  "MOVE",
		                               "LOCK",     "UNLOCK",    "REPORT", "SEARCH" };
	for (size_t i = 0; i < COUNT(methods); i++)
		if (cursor_is_text(method, methods[i]))
			return true;
	return false;
}

static bool skip_scheme(struct cursor *target) {
	return cursor_take_while(target, is_scheme_byte).left && cursor_skip_text(target, "://");
}

static bool opens_like_http(const struct request_line *line) {
	struct cursor target = line->target;
	return is_known_method(line->method) && (begins_with(target, "/") || skip_scheme(&target));
}

/* Fails if the line does not begin with a token and then a blank, as far as it goes. */
static bool split_request_line(struct cursor text, struct request_line *out) {
	out->method = cursor_take_while(&text, is_token_byte);
	struct cursor first_gap = cursor_take_while(&text, is_blank);
	out->target = cursor_take_while(&text, is_visible);
	struct cursor second_gap = cursor_take_while(&text, is_blank);
	out->version = cursor_take_while(&text, is_visible);
	out->rest = text;
	out->single_spaced = cursor_is_text(first_gap, " ") && cursor_is_text(second_gap, " ");
	return first_gap.left ? out->method.left != 0 : out->target.left == 0;
}

static bool is_strict_http1(const struct request_line *line) {
	struct cursor version = line->version;
	return line->single_spaced && !line->rest.left && cursor_skip_text(&version, "HTTP/1.") &&
	       cursor_take_while(&version, ascii_is_digit).left == 1 && !version.left;
}

static bool has_later_version(struct cursor rest) {
	while (cursor_take_while(&rest, is_blank).left)
		if (begins_with(cursor_take_while(&rest, is_visible), "http/"))
			return true;
	return false;
}

/* Leaves `host` empty if the target names none. */
static bool read_target(const struct request_line *line, char host[static HOST_SIZE]) {
	struct cursor target = line->target;
	if (begins_with(target, "/") || cursor_is_text(target, "*"))
		return true;
	if (cursor_is_text(line->method, "CONNECT"))
		return name_read_authority(target, host);
	return skip_scheme(&target) &&
	       name_read_authority(cursor_take_while(&target, is_authority_byte), host);
}

/* `host` comes in as the target's, if that has one. */
static bool read_host(struct cursor value, char host[static HOST_SIZE]) {
	char named[HOST_SIZE];
	cursor_take_while(&value, is_blank);
	struct cursor authority = cursor_take_while(&value, is_visible);
	cursor_take_while(&value, is_blank);
	if (value.left || !name_read_authority(authority, named) || (host[0] && strcmp(host, named) != 0))
		return false;
	text_copy(host, HOST_SIZE, named);
	return true;
}

struct head {
	bool has_host; /* whole */
	bool may_fold; /* the last line was a header other than Host */
};

static bool read_header(struct cursor line, bool whole, struct head *head, char host[static HOST_SIZE]) {
	if (cursor_take_while(&line, is_blank).left)
		return head->may_fold && !begins_with(line, "host:");
	bool is_host = begins_with(line, "host:");
	struct cursor name = cursor_take_while(&line, is_header_name_byte);
	if (!whole && !line.left)
		return true;
	if (!name.left || !cursor_skip_text(&line, ":") || (is_host && head->has_host))
		return false;
	head->may_fold = !is_host;
	if (!is_host || !whole)
		return true;
	head->has_host = true;
	return read_host(line, host);
}

static enum first_payload_result read_headers(struct cursor rest, char host[static HOST_SIZE]) {
	struct head head = { 0 };
	for (;;) {
		struct cursor line;
		enum line_end end = take_line(&rest, is_header_byte, &line);
		if (end == LINE_WHOLE && !line.left)
			return host[0] ? FIRST_PAYLOAD_NAMED : FIRST_PAYLOAD_NAMELESS;
		if (end == LINE_BROKEN || !read_header(line, end == LINE_WHOLE, &head, host))
			return FIRST_PAYLOAD_MALFORMED;
		if (end == LINE_UNFINISHED)
			return head.has_host ? FIRST_PAYLOAD_NAMED : FIRST_PAYLOAD_PARTIAL;
	}
}

/* For a request line that is cut short or holds a control byte. */
static enum first_payload_result judge_unfinished(const struct request_line *line, enum line_end end) {
	if (opens_like_http(line) || begins_with(line->version, "http/"))
		return end == LINE_BROKEN ? FIRST_PAYLOAD_MALFORMED : FIRST_PAYLOAD_PARTIAL;
	bool may_be_version = !line->rest.left && matching(line->version, "http/") == line->version.left;
	return end == LINE_UNFINISHED && may_be_version ? FIRST_PAYLOAD_UNSURE : FIRST_PAYLOAD_NAMELESS;
}

enum first_payload_result first_payload_read_http(struct cursor start, struct first_payload *out) {
	struct cursor text;
	struct request_line line;
	cursor_take_while(&start, is_newline);
	enum line_end end = take_line(&start, is_request_line_byte, &text);
	if (!split_request_line(text, &line))
		return FIRST_PAYLOAD_NAMELESS;
	if (end != LINE_WHOLE) {
		enum first_payload_result result = judge_unfinished(&line, end);
		out->kind = result == FIRST_PAYLOAD_NAMELESS ? FIRST_PAYLOAD_OTHER : FIRST_PAYLOAD_HTTP;
		return result;
	}
	bool has_version = begins_with(line.version, "http/") ||
	                   (opens_like_http(&line) && has_later_version(line.rest));
	if (!has_version)
		return FIRST_PAYLOAD_NAMELESS;
	out->kind = FIRST_PAYLOAD_HTTP;
	if (!is_strict_http1(&line) || !read_target(&line, out->host))
		return FIRST_PAYLOAD_MALFORMED;
	return read_headers(start, out->host);
}
