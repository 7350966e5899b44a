/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Real clients' traffic, read the way the daemon reads it. */
#include "../wire/support.h"
#include "parse/dns.h"
#include "parse/first_payload.h"
#include "wire/packet.h"
#include "wire/stream.h"

#include <net/ethernet.h>
#include <pcap.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77 };

/* One direction of a connection. */
struct flow {
	struct tuple tuple;
	struct stream stream;
	bool from_client;
};

struct reading {
	FILE *facts; /* a line for each, such as "tls example.com" */
	struct flow flows[64];
	size_t flow_count;
};

static char *path_of(const char *file) {
	const char *shared = getenv("EGWD_SHARED");
	return must_format("%s/captures/%s", shared ? shared : "../shared", file);
}

static void read_dns(struct reading *reading, const struct tuple *tuple, struct cursor message) {
	struct dns_answer answer;
	if (tuple->destination_port == DNS_PORT) {
		assert_true(dns_read_query(message, &answer.question));
		fprintf(reading->facts, "dns %s\n", answer.question.name);
		return;
	}
	assert_true(dns_read_answer(message, &answer));
	if (answer.count)
		fprintf(reading->facts, "answer %s type %u: %zu from %s\n", answer.question.name,
		        answer.question.type, answer.count, address_text(&answer.records[0].address).text);
}

static bool is_dns(const struct tuple *tuple) {
	return tuple->source_port == DNS_PORT || tuple->destination_port == DNS_PORT;
}

static void read_flow(struct reading *reading, const struct flow *flow) {
	struct cursor start = stream_start(&flow->stream), message;
	struct first_payload first_payload;
	if (is_dns(&flow->tuple)) {
		while (cursor_take_vec16(&start, &message))
			read_dns(reading, &flow->tuple, message);
	} else if (flow->from_client && start.left) {
		enum first_payload_result result = first_payload_read(start, &first_payload);
		assert_true(result == FIRST_PAYLOAD_NAMED || result == FIRST_PAYLOAD_NAMELESS);
		assert_int_not_equal(first_payload.kind, FIRST_PAYLOAD_OTHER);
		fprintf(reading->facts, strchr(first_payload.host, ':') ? "%s [%s]\n" : "%s %s\n",
		        first_payload.kind == FIRST_PAYLOAD_TLS ? "tls" : "http",
		        first_payload.host[0] ? first_payload.host : "(no name)");
		fprintf(reading->facts, "%s\n", first_payload.encrypted_hello ? "ECH" : "no ECH");
	}
}

static void add_segment(struct reading *reading, const struct packet *packet) {
	uint32_t seq = packet->seq + !!(packet->flags & TH_SYN);
	struct flow *flow = reading->flows, *end = flow + reading->flow_count;
	while (flow < end && memcmp(&flow->tuple, &packet->tuple, sizeof flow->tuple) != 0)
		flow++;
	if (flow == end) {
		assert_true(++reading->flow_count < COUNT(reading->flows));
		*flow = (struct flow){ packet->tuple,
			               { .first_seq = seq },
			               (packet->flags & (TH_SYN | TH_ACK)) == TH_SYN };
	}
	assert_int_equal(stream_add(&flow->stream, seq, packet->payload), STREAM_OK);
}

static void read_frame(struct reading *reading, struct cursor frame) {
	struct packet packet;
	assert_true(cursor_skip(&frame, ETHER_HDR_LEN) && frame.left >= 20);
	/* Ethernet pads short frames. */
	if (frame.at[0] >> 4 == 4 && frame.left <= ETHERMIN)
		frame.left = MIN(frame.left, frame.at[3]);
	assert_true(packet_parse(frame, frame.left, &packet));
	if (packet.tuple.protocol == IPPROTO_TCP)
		add_segment(reading, &packet);
	else if (is_dns(&packet.tuple))
		read_dns(reading, &packet.tuple, packet.payload);
}

static void expect_fact(const char *file, const char *fact) {
	AUTO_FREE char *path = path_of(file);
	AUTO_FREE char *line = must_format("\n%s\n", fact);
	AUTO_FREE char *facts = NULL;
	char error[PCAP_ERRBUF_SIZE];
	size_t size;
	pcap_t *capture = pcap_open_offline(path, error);
	EXPECT(error, capture && pcap_datalink(capture) == DLT_EN10MB);

	struct reading reading = { .facts = must(open_memstream(&facts, &size)) };
	struct pcap_pkthdr *header;
	const uint8_t *bytes;
	fputc('\n', reading.facts);
	while (pcap_next_ex(capture, &header, &bytes) == 1)
		read_frame(&reading, (struct cursor){ bytes, header->caplen });
	for (size_t i = 0; i < reading.flow_count; i++) {
		read_flow(&reading, &reading.flows[i]);
		stream_free(&reading.flows[i].stream);
	}
	pcap_close(capture);
	assert_int_equal(fclose(reading.facts), 0);
	if (!strstr(facts, line))
		fail_msg("%s: \"%s\" is not among:%s", file, fact, facts);
}

TEST(every_expected_name_is_read) {
	AUTO_FREE char *path = path_of("EXPECTED.tsv");
	FILE *table = must(fopen(path, "re"));
	char file[256], kind[16], name[256];
	size_t rows = 0;
	while (fscanf(table, "%255s %15s %255s", file, kind, name) == 3) {
		if (strcmp(kind, "tls") != 0 && strcmp(kind, "http") != 0 && strcmp(kind, "dns") != 0)
			continue;
		AUTO_FREE char *fact = must_format("%s %s", kind, name);
		expect_fact(file, fact);
		rows++;
	}
	fclose(table);
	print_message("%zu names\n", rows);
	assert_int_not_equal(rows, 0);
}

TEST(more_than_names_is_read) {
	static const struct {
		const char *file, *fact;
	} rows[] = {
		{ "tls12-no-sni.pcap", "tls (no name)" },
		{ "tls13-hello-retry-no-sni.pcap", "tls (no name)" },
		{ "tls13-sni.pcap", "no ECH" },
		{ "tls13-ech-outer-name.pcap", "ECH" },
		{ "tls13-mlkem-2-segments.pcap", "ECH" },
		{ "dns-tcp.pcap", "answer www.google.com type 1: 12 from 216.197.242.244" },
		{ "dns-cname-chain-search-domain.pcap",
		  "answer meta.wikimedia.org type 1: 1 from 208.80.152.2" },
		{ "dns-https-record-ipv6.pcap", "answer defo.ie type 65: 2 from 213.108.108.101" },
		{ "dns-https-record-ipv6.pcap", "answer cloudflare-ech.com type 65: 4 from 104.18.10.118" },
	};
	EACH(row, rows, COUNT(rows))
		expect_fact(row->file, row->fact);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_expected_name_is_read),
		cmocka_unit_test(more_than_names_is_read),
	};
	AUTO_FREE char *table = path_of("EXPECTED.tsv");
	if (access(table, R_OK) != 0) {
		printf("skipped the captures: %s is absent\n", table);
		return EXIT_SKIPPED;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
