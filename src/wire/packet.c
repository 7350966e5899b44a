/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "wire/packet.h"

#include <netinet/ip.h>

enum { IPV4_HEADER = 20, IPV6_HEADER = 40, TCP_HEADER = 20, UDP_HEADER = 8, ICMP_HEADER = 8 };
enum { PROTOCOL_HIP = 139, PROTOCOL_SHIM6 = 140 };

static bool take_addresses(struct cursor *c, int family, struct tuple *tuple) {
	size_t size = family == AF_INET ? 4 : 16;
	struct cursor source, destination;
	if (!cursor_take(c, size, &source) || !cursor_take(c, size, &destination))
		return false;
	tuple->source = address_from(family, source.at);
	tuple->destination = address_from(family, destination.at);
	return true;
}

static bool take_ipv4(struct cursor *c, struct packet *out) {
	uint8_t version_and_size, protocol;
	uint16_t length, fragment;
	if (!cursor_u8(c, &version_and_size) || !cursor_u8(c, &out->traffic_class) ||
	    !cursor_u16(c, &length) || !cursor_skip(c, 2) || !cursor_u16(c, &fragment) ||
	    !cursor_u8(c, &out->hop_limit) || !cursor_u8(c, &protocol) || !cursor_skip(c, 2) ||
	    !take_addresses(c, AF_INET, &out->tuple))
		return false;
	out->tuple.protocol = protocol;
	return (version_and_size & 0xf) == IPV4_HEADER / 4 && !(fragment & (IP_MF | IP_OFFMASK)) &&
	       (length == 0 || length == out->length);
}

static bool is_extension_header(uint8_t protocol) {
	static const uint8_t headers[] = {
		IPPROTO_HOPOPTS, IPPROTO_ROUTING, IPPROTO_FRAGMENT, IPPROTO_AH,
		IPPROTO_DSTOPTS, IPPROTO_MH,      PROTOCOL_HIP,     PROTOCOL_SHIM6
	};
	return memchr(headers, protocol, sizeof headers) != NULL;
}

static bool take_ipv6(struct cursor *c, struct packet *out) {
	uint32_t first;
	uint16_t length;
	uint8_t protocol;
	if (!cursor_u32(c, &first) || !cursor_u16(c, &length) || !cursor_u8(c, &protocol) ||
	    !cursor_u8(c, &out->hop_limit) || !take_addresses(c, AF_INET6, &out->tuple))
		return false;
	out->traffic_class = (uint8_t)(first >> 20);
	out->flow_label = first & 0xfffff;
	out->tuple.protocol = protocol;
	return !is_extension_header(protocol) &&
	       (length == 0 || (uint32_t)length + IPV6_HEADER == out->length);
}

/* False unless it is the first well-formed option of a known kind. */
static bool note_option(uint8_t kind, struct cursor value, struct tcp_options *out) {
	if (kind == TCPOPT_MAXSEG && value.left == 2 && !out->has_mss)
		out->has_mss = cursor_u16(&value, &out->mss);
	else if (kind == TCPOPT_WINDOW && value.left == 1 && !out->has_window_scale)
		out->has_window_scale = cursor_u8(&value, &out->window_scale);
	else if (kind == TCPOPT_SACK_PERMITTED && value.left == 0 && !out->sack_permitted)
		out->sack_permitted = true;
	else if (kind == TCPOPT_TIMESTAMP && value.left == 8 && !out->has_timestamp)
		out->has_timestamp =
			cursor_u32(&value, &out->timestamp) && cursor_u32(&value, &out->timestamp_echo);
	else
		return false;
	return true;
}

/* Returns whether `out` says all that the options do. */
static bool read_options(struct cursor options, struct tcp_options *out) {
	bool plain = true;
	uint8_t kind, size;
	struct cursor value;
	while (cursor_u8(&options, &kind) && kind != TCPOPT_EOL) {
		if (kind == TCPOPT_NOP)
			continue;
		if (!cursor_u8(&options, &size) || size < 2 || !cursor_take(&options, size - 2U, &value))
			return false;
		if (!note_option(kind, value, out))
			plain = false;
	}
	return plain && cursor_is_zeros(options);
}

static bool take_ports(struct cursor *c, struct tuple *tuple) {
	return cursor_u16(c, &tuple->source_port) && cursor_u16(c, &tuple->destination_port);
}

static bool take_tcp(struct cursor *c, struct packet *out) {
	uint8_t offset;
	struct cursor options;
	if (!take_ports(c, &out->tuple) || !cursor_u32(c, &out->seq) || !cursor_u32(c, &out->ack) ||
	    !cursor_u8(c, &offset) || !cursor_u8(c, &out->flags) || !cursor_u16(c, &out->window) ||
	    !cursor_skip(c, 4))
		return false;
	size_t size = (size_t)(offset >> 4) * 4;
	if (size < TCP_HEADER || !cursor_take(c, size - TCP_HEADER, &options))
		return false;
	out->odd_options = (!read_options(options, &out->options) || offset & 0xf) && (out->flags & TH_SYN);
	return true;
}

static bool take_udp(struct cursor *c, size_t uncopied, struct packet *out) {
	uint16_t length;
	return take_ports(c, &out->tuple) && cursor_u16(c, &length) && cursor_skip(c, 2) &&
	       length == UDP_HEADER + c->left + uncopied;
}

static bool take_ip(struct cursor *c, struct packet *out) {
	struct cursor peek = *c;
	uint8_t first;
	if (!cursor_u8(&peek, &first))
		return false;
	return first >> 4 == 4 ? take_ipv4(c, out) : first >> 4 == 6 && take_ipv6(c, out);
}

bool packet_parse(struct cursor bytes, size_t length, struct packet *out) {
	struct cursor rest = bytes;
	*out = (struct packet){ .length = (uint32_t)length };
	if (!take_ip(&rest, out) || length < bytes.left || length != out->length)
		return false;
	size_t uncopied = length - bytes.left;
	if (out->tuple.protocol == IPPROTO_TCP && !take_tcp(&rest, out))
		return false;
	if (out->tuple.protocol == IPPROTO_UDP && !take_udp(&rest, uncopied, out))
		return false;
	out->bytes = bytes;
	out->payload = rest;
	out->payload_length = (uint32_t)(rest.left + uncopied);
	return true;
}

bool packet_connection(const struct packet *packet, struct tuple *out) {
	bool v4 = packet->tuple.source.family == AF_INET;
	if (packet->tuple.protocol != (v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6)) {
		*out = packet->tuple;
		return out->protocol == IPPROTO_TCP;
	}
	struct cursor quote = packet->payload;
	uint16_t length;
	if (!cursor_skip(&quote, ICMP_HEADER))
		return false;
	struct cursor peek = quote;
	if (!cursor_skip(&peek, v4 ? 2 : 4) || !cursor_u16(&peek, &length))
		return false;
	struct packet quoted = { .length = v4 ? length : (uint32_t)length + IPV6_HEADER };
	if (!take_ip(&quote, &quoted) || !take_ports(&quote, &quoted.tuple))
		return false;
	*out = tuple_reversed(&quoted.tuple);
	return out->protocol == IPPROTO_TCP && out->source.family == packet->tuple.source.family;
}
