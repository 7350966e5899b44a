/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "learn/capture.h"

#include <errno.h>
#include <inttypes.h>
#include <net/ethernet.h>
#include <pcap/pcap.h>
#include <string.h>
#include <sys/stat.h>

#define LATEST_SECOND (UINT64_C(1) << 36) /* keeps sums of times from wrapping */

FILE *input_open(const char *path) {
	FILE *input = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	struct stat status;
	if (input && fstat(fileno(input), &status) == 0 && S_ISDIR(status.st_mode)) {
		fclose(input);
		input = NULL;
		errno = EISDIR;
	}
	if (!input)
		fail("%s: %m", path);
	return input;
}

bool input_is_capture(FILE *input) {
	static const uint32_t magics[] = { 0xa1b2c3d4, 0xa1b23c4d, 0xa1b2cd34, 0x0a0d0d0a };
	uint8_t start[4] = { 0 };
	uint32_t magic;
	for (size_t size = fread(start, 1, sizeof start, input); size; size--)
		ungetc(start[size - 1], input);
	memcpy(&magic, start, sizeof magic);
	EACH(known, magics, COUNT(magics))
		if (magic == *known || magic == __builtin_bswap32(*known))
			return true;
	return false;
}

static const struct link {
	int type;
	size_t before_protocol, after_protocol;
	bool has_protocol;
} links[] = {
	{ DLT_EN10MB, 12, 0, true }, { DLT_LINUX_SLL, 14, 0, true }, { DLT_LINUX_SLL2, 0, 18, true },
	{ DLT_RAW, 0, 0, false },    { DLT_IPV4, 0, 0, false },      { DLT_IPV6, 0, 0, false },
};

static bool is_vlan_tag(uint16_t protocol) {
	return protocol == ETH_P_8021Q || protocol == ETH_P_8021AD || protocol == ETH_P_QINQ1;
}

static bool skip_to_ip(const struct link *link, struct cursor *frame) {
	uint16_t protocol;
	if (!link->has_protocol)
		return true;
	if (!cursor_skip(frame, link->before_protocol) || !cursor_u16(frame, &protocol) ||
	    !cursor_skip(frame, link->after_protocol))
		return false;
	while (is_vlan_tag(protocol))
		if (!cursor_skip(frame, 2) || !cursor_u16(frame, &protocol))
			return false;
	return protocol == ETH_P_IP || protocol == ETH_P_IPV6;
}

/* A frame may be padded, or end in a checksum. */
static size_t ip_length(struct cursor ip, size_t rest_of_frame) {
	enum { IPV6_HEADER_SIZE = 40 };
	uint16_t first, length;
	if (!cursor_u16(&ip, &first))
		return rest_of_frame;
	bool ipv6 = first >> 12 == 6;
	if (!cursor_skip(&ip, ipv6 ? 2 : 0) || !cursor_u16(&ip, &length) || !length)
		return rest_of_frame;
	return MIN(rest_of_frame, (size_t)length + (ipv6 ? IPV6_HEADER_SIZE : 0));
}

static bool read_packets(pcap_t *pcap, const struct link *link, const char *path, capture_reader *read,
                         void *context) {
	struct pcap_pkthdr *header;
	const uint8_t *bytes;
	uint64_t count = 0, cut_short = 0;
	int result;
	for (; (result = pcap_next_ex(pcap, &header, &bytes)) == 1; count++) {
		struct cursor frame = { bytes, header->caplen };
		size_t missing = less_or_zero(header->len, header->caplen);
		struct captured captured = { .unix_ms =
			                             MIN((uint64_t)header->ts.tv_sec, LATEST_SECOND) * 1000 +
			                             (uint32_t)header->ts.tv_usec / 1000 };
		cut_short += missing > 0;
		if (!skip_to_ip(link, &frame))
			continue;
		size_t length = ip_length(frame, frame.left + missing);
		captured.well_formed =
			packet_parse(cursor_take_up_to(&frame, length), length, &captured.packet);
		read(&captured, context);
	}
	if (cut_short)
		fail("%s: warning: %" PRIu64 " packets were not captured whole, so names may be missing\n"
		     "  fix: capture with `tcpdump -s 0`",
		     path, cut_short);
	if (result == PCAP_ERROR)
		fail("%s: packet %" PRIu64 ": %s\n  fix: let the capture end before copying it, or keep the "
		     "good part with `tcpdump -r OLD -w NEW`",
		     path, count + 1, pcap_geterr(pcap));
	return result != PCAP_ERROR;
}

bool capture_read(FILE *input, const char *path, capture_reader *read, void *context) {
	char fault[PCAP_ERRBUF_SIZE];
	pcap_t *pcap = pcap_fopen_offline(input, fault);
	if (!pcap) {
		fclose(input);
		fail("%s: %s\n  fix: give an uncompressed pcap or pcapng file, as `tcpdump -w` writes", path,
		     fault);
		return false;
	}
	const struct link *link = NULL;
	EACH(known, links, COUNT(links))
		if (known->type == pcap_datalink(pcap))
			link = known;
	if (!link)
		fail("%s: cannot read link type %s\n  fix: capture Ethernet, Linux cooked or raw IP", path,
		     pcap_datalink_val_to_description_or_dlt(pcap_datalink(pcap)));
	bool whole = link && read_packets(pcap, link, path, read, context);
	pcap_close(pcap);
	return whole;
}
