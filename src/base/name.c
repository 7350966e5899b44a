/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/name.h"

static bool read_ipv6(struct cursor text, char host[static HOST_SIZE]) {
	char literal[INET6_ADDRSTRLEN] = "";
	struct address address;
	if (!text.left || text.left >= sizeof literal || memchr(text.at, '\0', text.left))
		return false;
	memcpy(literal, text.at, text.left);
	if (!address_parse(literal, &address) || address.family != AF_INET6)
		return false;
	text_copy(host, HOST_SIZE, address_text(&address).text);
	return true;
}

/* An IPv4 address passes as labels: it has only one spelling that address_parse() accepts. */
static bool read_labels(struct cursor text, char host[static HOST_SIZE]) {
	struct cursor rest = text;
	size_t length;
	do {
		struct cursor label = cursor_take_while(&rest, is_label_byte);
		if (!label.left || label.left > LABEL_MAX)
			return false;
		length = text.left - rest.left;
	} while (cursor_skip_text(&rest, ".") && rest.left);
	if (rest.left || length >= HOST_SIZE)
		return false;
	for (size_t i = 0; i < length; i++)
		host[i] = (char)ascii_lower(text.at[i]);
	host[length] = '\0';
	return true;
}

bool name_read(struct cursor text, char host[static HOST_SIZE]) {
	return read_labels(text, host) || read_ipv6(text, host);
}

static bool is_optional_port(struct cursor text) {
	uint32_t port = 0;
	uint8_t digit;
	if (text.left && !cursor_skip_text(&text, ":"))
		return false;
	while (cursor_u8(&text, &digit)) {
		port = 10 * port + (uint8_t)(digit - '0');
		if (!ascii_is_digit(digit) || port > UINT16_MAX)
			return false;
	}
	return true;
}

static bool is_not_bracket(uint8_t byte) {
	return byte != ']';
}

static bool is_not_colon(uint8_t byte) {
	return byte != ':';
}

bool name_read_authority(struct cursor text, char host[static HOST_SIZE]) {
	if (cursor_skip_text(&text, "[")) {
		struct cursor literal = cursor_take_while(&text, is_not_bracket);
		return cursor_skip_text(&text, "]") && is_optional_port(text) && read_ipv6(literal, host);
	}
	struct cursor name = cursor_take_while(&text, is_not_colon);
	return is_optional_port(text) && read_labels(name, host);
}
