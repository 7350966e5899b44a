/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "../wire/support.h"
#include "parse/dns.h"

/* "A.io", type A */
#define QUESTION " 0141 02696f 00 0001 0001 "
#define PLAIN "1234 0100 0001 0000 0000 0000"
#define WITH_OPT "1234 0120 0001 0000 0000 0001" QUESTION "00 0029 1000 "
#define EIGHT " 0102030405060708 "

TEST(only_what_stubs_send_is_a_query) {
	static const struct {
		const char *name, *hex;
		bool want;
	} rows[] = {
		{ "plain", PLAIN QUESTION, true },
		{ "RD, AD and CD", "1234 0130 0001 0000 0000 0000" QUESTION, true },
		{ "DNSSEC OK", WITH_OPT "00008000 0000", true },
		{ "client cookie", WITH_OPT "00000000 000c 000a 0008" EIGHT, true },
		{ "full cookie", WITH_OPT "00000000 002c 000a 0028" EIGHT EIGHT EIGHT EIGHT EIGHT, true },
		{ "subnet", WITH_OPT "00000000 000b 0008 0007 0001 18 00 c00002", true },
		{ "NSID, keepalive, padding", WITH_OPT "00000000 000e 0003 0000 000b 0000 000c 0002 0000",
		  true },
		{ "algorithms", WITH_OPT "00000000 0006 0005 0002 080d", true },
		{ "cut short", PLAIN "0141 02696f 00 0001 00", false },
		{ "a byte left over", PLAIN QUESTION "00", false },
		{ "no question", "1234 0100 0000 0000 0000 0000" QUESTION, false },
		{ "two questions", "1234 0100 0002 0000 0000 0000" QUESTION QUESTION, false },
		{ "an answer count", "1234 0100 0001 0001 0000 0000" QUESTION, false },
		{ "an authority count", "1234 0100 0001 0000 0001 0000" QUESTION, false },
		{ "an additional count",
		  "1234 0100 0001 0000 0000 0002" QUESTION "00 0029 1000 00000000 0000", false },
		{ "a response", "1234 8100 0001 0000 0000 0000" QUESTION, false },
		{ "an update", "1234 2800 0001 0000 0000 0000" QUESTION, false },
		{ "an rcode", "1234 0101 0001 0000 0000 0000" QUESTION, false },
		{ "class CH", PLAIN "0141 02696f 00 0001 0003", false },
		{ "a pointer", PLAIN "0141 c000 0001 0001", false },
		{ "TXT for OPT", "1234 0100 0001 0000 0000 0001" QUESTION "00 0010 0001 00000000 0000",
		  false },
		{ "OPT with a name",
		  "1234 0100 0001 0000 0000 0001" QUESTION "016100 0029 1000 00000000 0000", false },
		{ "EDNS version 1", WITH_OPT "00010000 0000", false },
		{ "EDNS flags", WITH_OPT "00008001 0000", false },
		{ "unknown option", WITH_OPT "00000000 0004 fde9 0000", false },
		{ "option twice", WITH_OPT "00000000 0018 000a 0008" EIGHT "000a 0008" EIGHT, false },
		{ "cookie of 9 bytes", WITH_OPT "00000000 000d 000a 0009 00" EIGHT, false },
		{ "cookie of 41 bytes", WITH_OPT "00000000 002d 000a 0029 00" EIGHT EIGHT EIGHT EIGHT EIGHT,
		  false },
		{ "subnet beyond its prefix", WITH_OPT "00000000 000c 0008 0008 0001 18 00 c0000201", false },
		{ "subnet of 33 bits", WITH_OPT "00000000 000d 0008 0009 0001 21 00 c000020100", false },
		{ "data in NSID", WITH_OPT "00000000 0005 0003 0001 61", false },
		{ "data in padding", WITH_OPT "00000000 0006 000c 0002 0061", false },
		{ "half an option", WITH_OPT "00000000 0002 000c", false },
	};
	EACH(row, rows, COUNT(rows)) {
		struct dns_question question;
		EXPECT(row->name, dns_read_query(from_hex(row->hex), &question) == row->want);
		if (row->want)
			EXPECT(row->name, question.id == 0x1234 && question.type == 1 &&
			                          strcmp(question.name, "a.io") == 0);
	}
}

TEST(padding_stops_at_the_size_limit) {
	for (size_t size = DNS_QUERY_SIZE; size <= DNS_QUERY_SIZE + 1; size++) {
		uint8_t room[DNS_QUERY_SIZE + 1] = { 0 };
		struct writer writer = WRITER(room);
		struct dns_question question;
		writer_hex(&writer, WITH_OPT "00000000");
		writer_u16(&writer, (uint16_t)(size - writer.used - 2));
		writer_hex(&writer, "000c");
		writer_u16(&writer, (uint16_t)(size - writer.used - 2));
		assert_int_equal(dns_read_query((struct cursor){ room, size }, &question),
		                 size == DNS_QUERY_SIZE);
	}
}

#define THREE_LABELS "\77" LABEL_63 "\77" LABEL_63 "\77" LABEL_63

TEST(names_are_read_label_by_label) {
	static const struct {
		struct cursor labels;
		const char *name; /* NULL if refused */
		bool is_host;
	} rows[] = {
		{ LITERAL("\4_Srv\3x-1"), "_srv.x-1", true },
		{ LITERAL(""), "", false },
		{ LITERAL("\4a.io"), "a?io", false },
		{ LITERAL("\3\0\33\377\2io"), "???.io", false },
		{ LITERAL(THREE_LABELS "\75" LABEL_61), NAME_253, true },
		{ LITERAL(THREE_LABELS "\76" LABEL_61 "x"), NULL, false },
		{ LITERAL("\100" LABEL_63 "x"), NULL, false },
	};
	EACH(row, rows, COUNT(rows)) {
		uint8_t room[DNS_QUERY_SIZE];
		struct writer writer = WRITER(room);
		struct dns_question question;
		writer_hex(&writer, PLAIN);
		writer_bytes(&writer, row->labels);
		writer_hex(&writer, "00 0001 0001");
		assert_int_equal(dns_read_query(exactly(writer_written(&writer)), &question),
		                 row->name != NULL);
		if (row->name)
			EXPECT(row->name,
			       strcmp(question.name, row->name) == 0 && question.is_host == row->is_host);
	}
}

#define REFUSED_WITH_OPT "1234 8180 0001 0000 0000 0001" QUESTION "00 0029 04d0 "

TEST(a_refusal_mirrors_its_query) {
	static const struct {
		const char *name, *query, *want;
	} rows[] = {
		{ "plain", PLAIN QUESTION, "1234 8180 0001 0000 0000 0000" QUESTION },
		{ "EDNS", WITH_OPT "00008000 0000", REFUSED_WITH_OPT "00008000 0000" },
		{ "client cookie", WITH_OPT "00000000 000c 000a 0008" EIGHT,
		  REFUSED_WITH_OPT "00000000 0000" },
		{ "full cookie", WITH_OPT "00000000 0018 0003 0000 000a 0010" EIGHT EIGHT,
		  REFUSED_WITH_OPT "00000000 0014 000a 0010" EIGHT EIGHT },
		{ "bytes left over", PLAIN QUESTION "6162", "1234 8180 0001 0000 0000 0000" QUESTION },
		{ "broken question", PLAIN "0541", "1234 8180 0000 0000 0000 0000" },
		{ "an update", "1234 2800 0000 0000 0000 0000", "1234 a880 0000 0000 0000 0000" },
		{ "a response", "1234 8100 0001 0000 0000 0000" QUESTION, "" },
		{ "half a header", "1234 0100 0001", "" },
	};
	EACH(row, rows, COUNT(rows)) {
		struct query_facts facts;
		dns_write_refusal(from_hex(row->query), &facts);
		EXPECT(row->name,
		       same_bytes((struct cursor){ facts.refusal, facts.refusal_size }, from_hex(row->want)));
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_what_stubs_send_is_a_query),
		cmocka_unit_test(padding_stops_at_the_size_limit),
		cmocka_unit_test(names_are_read_label_by_label),
		cmocka_unit_test(a_refusal_mirrors_its_query),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
