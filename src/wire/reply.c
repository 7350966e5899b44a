/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "wire/reply.h"

#include "base/info.h"
#include "base/name.h"
#include "base/writer.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>

enum { IPV4_HEADER = 20, IPV6_HEADER = 40, TCP_HEADER = 20, TCP_OPTIONS_MAX = 40, UDP_HEADER = 8 };
enum { IPV4_CHECKSUM_AT = 10, TCP_CHECKSUM_AT = 16, UDP_CHECKSUM_AT = 6, ICMP_CHECKSUM_AT = 2 };
enum { HOP_LIMIT = 64, QUOTED_PAYLOAD = 8 };

static bool is_ipv4(const struct packet *packet) {
	return packet->tuple.source.family == AF_INET;
}

static size_t ip_header_size(const struct packet *packet) {
	return is_ipv4(packet) ? IPV4_HEADER : IPV6_HEADER;
}

static struct cursor bytes_of(const struct address *address) {
	return (struct cursor){ address->bytes, address_size(address) };
}

static uint32_t sum_of(struct cursor bytes) {
	uint32_t sum = 0;
	uint16_t word;
	uint8_t last;
	while (cursor_u16(&bytes, &word))
		sum += word;
	return cursor_u8(&bytes, &last) ? sum + ((uint32_t)last << 8) : sum;
}

static uint16_t checksum_of(uint32_t sum) {
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}

static void set_checksum(struct reply *out, size_t at, uint16_t checksum) {
	out->bytes[at] = (uint8_t)(checksum >> 8);
	out->bytes[at + 1] = (uint8_t)checksum;
}

/* Starts a packet with the IP header for `size` more bytes. */
static struct writer begin(struct reply *out, const struct packet *packet, size_t size) {
	struct writer writer = { .start = out->bytes, .size = sizeof out->bytes };
	if (is_ipv4(packet)) {
		writer_u8(&writer, 4 << 4 | IPV4_HEADER / 4);
		writer_u8(&writer, packet->traffic_class);
		writer_u16(&writer, (uint16_t)(IPV4_HEADER + size));
		writer_u16(&writer, 0);
		writer_u16(&writer, IP_DF);
		writer_u8(&writer, packet->hop_limit);
		writer_u8(&writer, (uint8_t)packet->tuple.protocol);
		writer_u16(&writer, 0);
	} else {
		writer_u32(&writer, 6U << 28 | (uint32_t)packet->traffic_class << 20 | packet->flow_label);
		writer_u16(&writer, (uint16_t)size);
		writer_u8(&writer, (uint8_t)packet->tuple.protocol);
		writer_u8(&writer, packet->hop_limit);
	}
	writer_bytes(&writer, bytes_of(&packet->tuple.source));
	writer_bytes(&writer, bytes_of(&packet->tuple.destination));
	if (is_ipv4(packet))
		set_checksum(out, IPV4_CHECKSUM_AT, checksum_of(sum_of(writer_written(&writer))));
	return writer;
}

/* Ends it with the payload, and fills in the checksum, which lies `checksum_at` after the IP header. */
static void finish(struct reply *out, const struct packet *packet, struct writer *writer,
                   size_t checksum_at) {
	const struct tuple *tuple = &packet->tuple;
	writer_bytes(writer, packet->payload);
	struct cursor carried = writer_written(writer);
	cursor_skip(&carried, ip_header_size(packet));
	uint32_t sum = sum_of(carried);
	if (tuple->protocol != IPPROTO_ICMP)
		sum += sum_of(bytes_of(&tuple->source)) + sum_of(bytes_of(&tuple->destination)) +
		       tuple->protocol + (uint32_t)carried.left;
	uint16_t checksum = checksum_of(sum);
	/* To UDP, zero means that there is none. */
	if (checksum == 0 && tuple->protocol == IPPROTO_UDP)
		checksum = 0xffff;
	set_checksum(out, ip_header_size(packet) + checksum_at, checksum);
	out->to = tuple->destination;
	out->length = writer->overflowed ? 0 : writer->used;
}

static void begin_option(struct writer *writer, uint8_t kind, uint8_t size) {
	for (size_t padded = size; padded % 4; padded++)
		writer_u8(writer, TCPOPT_NOP);
	writer_u8(writer, kind);
	writer_u8(writer, size);
}

static void write_options(struct writer *writer, const struct tcp_options *options) {
	if (options->has_mss) {
		begin_option(writer, TCPOPT_MAXSEG, TCPOLEN_MAXSEG);
		writer_u16(writer, options->mss);
	}
	if (options->sack_permitted)
		begin_option(writer, TCPOPT_SACK_PERMITTED, TCPOLEN_SACK_PERMITTED);
	if (options->has_timestamp) {
		begin_option(writer, TCPOPT_TIMESTAMP, TCPOLEN_TIMESTAMP);
		writer_u32(writer, options->timestamp);
		writer_u32(writer, options->timestamp_echo);
	}
	if (options->has_window_scale) {
		begin_option(writer, TCPOPT_WINDOW, TCPOLEN_WINDOW);
		writer_u8(writer, options->window_scale);
	}
}

void reply_segment(struct reply *out, const struct packet *segment) {
	uint8_t room[TCP_OPTIONS_MAX];
	struct writer options = { .start = room, .size = sizeof room };
	write_options(&options, &segment->options);
	size_t header_size = TCP_HEADER + options.used;

	struct writer writer = begin(out, segment, header_size + segment->payload.left);
	writer_u16(&writer, segment->tuple.source_port);
	writer_u16(&writer, segment->tuple.destination_port);
	writer_u32(&writer, segment->seq);
	writer_u32(&writer, segment->ack);
	writer_u8(&writer, (uint8_t)(header_size / 4 << 4));
	writer_u8(&writer, segment->flags);
	writer_u16(&writer, segment->window);
	writer_u32(&writer, 0);
	writer_bytes(&writer, writer_written(&options));
	finish(out, segment, &writer, TCP_CHECKSUM_AT);
}

static struct packet segment_of(struct tuple tuple, uint32_t seq, uint32_t ack, uint8_t flags,
                                struct cursor payload) {
	tuple.protocol = IPPROTO_TCP;
	return (struct packet){ .tuple = tuple,
		                .payload = payload,
		                .seq = seq,
		                .ack = ack,
		                .flags = flags,
		                .window = flags & TH_RST ? 0 : UINT16_MAX,
		                .hop_limit = HOP_LIMIT };
}

void reply_tcp(struct reply *out, const struct tuple *tuple, uint32_t seq, uint32_t ack, uint8_t flags,
               struct cursor payload) {
	struct packet segment = segment_of(*tuple, seq, ack, flags, payload);
	reply_segment(out, &segment);
}

void rewrite_syn(struct reply *out, const struct packet *syn) {
	struct packet plain = *syn;
	plain.payload = (struct cursor){ 0 };
	/* Without ACK these fields mean nothing, and could only carry data. */
	if (!(syn->flags & TH_ACK))
		plain.ack = plain.options.timestamp_echo = 0;
	reply_segment(out, &plain);
}

static bool is_unicast(const struct address *address) {
	bool group = address->family == AF_INET ? address->bytes[0] >= 224 : address->bytes[0] == 0xff;
	return !group && !cursor_is_zeros(bytes_of(address));
}

/* Leaves nothing to send, and says whether `cause` came from one host and went to one. */
static bool begin_answer(struct reply *out, const struct packet *cause) {
	out->to = cause->tuple.source;
	out->length = 0;
	return is_unicast(&cause->tuple.source) && is_unicast(&cause->tuple.destination);
}

static bool begin_tcp_answer(struct reply *out, const struct packet *cause) {
	return begin_answer(out, cause) && cause->tuple.protocol == IPPROTO_TCP && !(cause->flags & TH_RST);
}

void reply_reset(struct reply *out, const struct packet *cause) {
	if (!begin_tcp_answer(out, cause))
		return;
	struct tuple back = tuple_reversed(&cause->tuple);
	uint32_t end =
		cause->seq + cause->payload_length + !!(cause->flags & TH_SYN) + !!(cause->flags & TH_FIN);
	if (cause->flags & TH_ACK)
		reply_tcp(out, &back, cause->ack, 0, TH_RST, (struct cursor){ 0 });
	else
		reply_tcp(out, &back, 0, end, TH_RST | TH_ACK, (struct cursor){ 0 });
}

static bool deserves_icmp_error(const struct packet *cause) {
	struct cursor message = cause->payload;
	uint8_t type;
	if (cause->tuple.protocol != IPPROTO_ICMP && cause->tuple.protocol != IPPROTO_ICMPV6)
		return cause->bytes.left != 0;
	return cursor_u8(&message, &type) && type == (is_ipv4(cause) ? ICMP_ECHO : ICMP6_ECHO_REQUEST);
}

void reply_unreachable(struct reply *out, const struct packet *cause) {
	if (!begin_answer(out, cause) || !deserves_icmp_error(cause))
		return;
	bool udp = cause->tuple.protocol == IPPROTO_UDP;
	struct cursor original = cause->bytes;
	struct packet error = { .tuple = tuple_reversed(&cause->tuple),
		                .payload =
		                        cursor_take_up_to(&original, ip_header_size(cause) + QUOTED_PAYLOAD),
		                .hop_limit = HOP_LIMIT };
	error.tuple.protocol = is_ipv4(cause) ? IPPROTO_ICMP : IPPROTO_ICMPV6;

	struct writer writer = begin(out, &error, ICMP_MINLEN + error.payload.left);
	if (is_ipv4(cause)) {
		writer_u8(&writer, ICMP_DEST_UNREACH);
		writer_u8(&writer, udp ? ICMP_PORT_UNREACH : ICMP_PKT_FILTERED);
	} else {
		writer_u8(&writer, ICMP6_DST_UNREACH);
		writer_u8(&writer, udp ? ICMP6_DST_UNREACH_NOPORT : ICMP6_DST_UNREACH_ADMIN);
	}
	writer_u16(&writer, 0);
	writer_u32(&writer, 0);
	finish(out, &error, &writer, ICMP_CHECKSUM_AT);
}

void reply_udp(struct reply *out, const struct packet *cause, struct cursor payload) {
	if (!begin_answer(out, cause) || cause->tuple.protocol != IPPROTO_UDP)
		return;
	struct packet reply = { .tuple = tuple_reversed(&cause->tuple),
		                .payload = payload,
		                .hop_limit = HOP_LIMIT };
	struct writer writer = begin(out, &reply, UDP_HEADER + payload.left);
	writer_u16(&writer, reply.tuple.source_port);
	writer_u16(&writer, reply.tuple.destination_port);
	writer_u16(&writer, (uint16_t)(UDP_HEADER + payload.left));
	writer_u16(&writer, 0);
	finish(out, &reply, &writer, UDP_CHECKSUM_AT);
}

void reply_last_words(struct reply *out, const struct packet *cause, uint32_t ack, struct cursor payload) {
	if (!(cause->flags & TH_ACK)) {
		reply_reset(out, cause);
		return;
	}
	if (!begin_tcp_answer(out, cause))
		return;
	struct packet segment = segment_of(tuple_reversed(&cause->tuple), cause->ack, ack,
	                                   TH_FIN | TH_PUSH | TH_ACK, payload);
	/* Once timestamps are agreed, RFC 7323 has a stack drop data that comes without one. */
	segment.options = (struct tcp_options){ .has_timestamp = cause->options.has_timestamp,
		                                .timestamp = cause->options.timestamp_echo,
		                                .timestamp_echo = cause->options.timestamp };
	reply_segment(out, &segment);
}

void reply_http(struct reply *out, const struct packet *cause, uint32_t ack, const char *status,
                const char *body) {
	AUTO_FREE char *response = must_format("HTTP/1.1 %s\r\n"
	                                       "Content-Type: application/json\r\n"
	                                       "Content-Length: %zu\r\n"
	                                       "Connection: close\r\n"
	                                       "\r\n%s",
	                                       status, strlen(body), body);
	reply_last_words(out, cause, ack, (struct cursor){ (const uint8_t *)response, strlen(response) });
}

/* No host needs an escape in JSON, so a byte that would is replaced. */
static void copy_for_json(char to[static HOST_SIZE], const char *host) {
	text_copy(to, HOST_SIZE, host);
	for (; *to; to++)
		if (!is_label_byte((uint8_t)*to) && *to != '.' && *to != ':')
			*to = '?';
}

void reply_http_refusal(struct reply *out, const struct packet *cause, uint32_t ack, enum reason reason,
                        const char *host) {
	char shown[HOST_SIZE];
	copy_for_json(shown, host ? host : "");
	AUTO_FREE char *body = must_format("{\"error\":\"egress_denied\",\"reason_code\":\"%s\",\"detail\":"
	                                   "\"%s%s%s\",\"see\":\"" INFO_URL "\"}\n",
	                                   reason_code(reason), reason_text(reason),
	                                   shown[0] ? "\",\"host\":\"" : "", shown);
	reply_http(out, cause, ack, "403 Forbidden", body);
}

void reply_tls_refusal(struct reply *out, const struct packet *cause, uint32_t ack) {
	enum { ALERT = 21, FATAL = 2, ACCESS_DENIED = 49 };
	static const uint8_t record[] = { ALERT, 3, 3, 0, 2, FATAL, ACCESS_DENIED };
	reply_last_words(out, cause, ack, (struct cursor){ record, sizeof record });
}
