/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "../wire/support.h"
#include "parse/dns.h"

/* "A.io" is asked; the records begin at offset 0x16. */
#define QUESTION " 0141 02696f 00 0001 0001 "
#define ANSWERS(count) "1234 8180 0001 000" count " 0000 0000" QUESTION
#define ASKED " c00c "
#define B_IO " 0162 c00e "
#define C_IO " 0163 c00e "
#define A(last) " 0001 0001 0000003c 0004 c63364" last " "
#define CNAME " 0005 0001 0000001e 0004 "
#define SIX " 20010db8000000000000000000000001 "
#define HTTPS " 0041 0001 0000003c "

static void expect_addresses(const char *row, struct cursor message, const char *want) {
	struct dns_answer answer;
	char text[256] = "";
	EXPECT(row, dns_read_answer(message, &answer) && strcmp(answer.question.name, "a.io") == 0);
	EACH(record, answer.records, answer.count)
		snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s/%u", text[0] ? " " : "",
		         address_text(&record->address).text, record->ttl);
	if (strcmp(text, want) != 0)
		fail_msg("%s: \"%s\", not \"%s\"", row, text, want);
}

TEST(addresses_belong_to_the_name_asked) {
	static const struct {
		const char *name, *hex, *want;
	} rows[] = {
		{ "A", ANSWERS("2") ASKED A("01") ASKED A("02"), "198.51.100.1/60 198.51.100.2/60" },
		{ "AAAA", ANSWERS("1") ASKED "001c 0001 00000005 0010" SIX, "2001:db8::1/5" },
		{ "other case", ANSWERS("2") "0161 02494f 00" CNAME "0142 c00e" B_IO A("01"),
		  "198.51.100.1/30" },
		{ "chain, backwards", ANSWERS("3") C_IO A("01") B_IO CNAME C_IO ASKED CNAME B_IO,
		  "198.51.100.1/30" },
		{ "DNAME",
		  ANSWERS("3") "c00e 0027 0001 0000003c 0003 017800" ASKED
		               "0005 0001 0000003c 0005 0161017800 0161017800" A("01"),
		  "198.51.100.1/60" },
		{ "another name", ANSWERS("2") B_IO A("02") ASKED A("01"), "198.51.100.1/60" },
		{ "alias that leads here", ANSWERS("2") B_IO CNAME "0161 c00e" B_IO A("01"), "" },
		{ "one label with a dot", ANSWERS("1") "04612e696f 00" A("01"), "" },
		{ "additional section", "1234 8180 0001 0000 0000 0001" QUESTION ASKED A("01"), "" },
		{ "class CH", ANSWERS("1") ASKED "0001 0003 0000003c 0004 c6336401", "" },
		{ "TTL with its top bit", ANSWERS("1") ASKED "0001 0001 80000001 0004 c6336401",
		  "198.51.100.1/0" },
		{ "hints",
		  ANSWERS("1") ASKED HTTPS
		  "002a 0001 00 0001 0003 026832 0004 0008 c6336401 c6336402 0006 0010" SIX,
		  "198.51.100.1/60 198.51.100.2/60 2001:db8::1/60" },
		{ "hints in an alias", ANSWERS("1") ASKED HTTPS "000b 0000 00 0004 0004 c6336401", "" },
		{ "SVCB", ANSWERS("1") ASKED "0040 0001 0000003c 000b 0001 00 0004 0004 c6336401",
		  "198.51.100.1/60" },
		{ "no hints", ANSWERS("2") ASKED HTTPS "0003 0001 00" ASKED A("01"), "198.51.100.1/60" },
		{ "half a hint", ANSWERS("1") ASKED HTTPS "000c 0001 00 0004 0005 c633640101", "" },
		{ "TC, but whole records", "1234 8380 0001 0001 0000 0000" QUESTION ASKED A("01"),
		  "198.51.100.1/60" },
		{ "NXDOMAIN", "1234 8183 0001 0001 0000 0000" QUESTION ASKED A("01"), "" },
		{ "a record is missing", ANSWERS("2") ASKED A("01"), "" },
		{ "a byte left over", ANSWERS("1") ASKED A("01") "00", "" },
		{ "empty A", ANSWERS("1") ASKED "0001 0001 0000003c 0000", "" },
		{ "long A", ANSWERS("1") ASKED "0001 0001 0000003c 0005 c633640101", "" },
		{ "empty CNAME", ANSWERS("1") ASKED "0005 0001 0000003c 0000", "" },
		{ "CNAME loop", ANSWERS("3") ASKED CNAME B_IO B_IO CNAME "0161 c00e" B_IO A("01"), "" },
		{ "pointer to itself", ANSWERS("2") "c016" A("01") ASKED A("01"), "" },
		{ "pointer loop through a label", ANSWERS("2") "0161 c016" A("01") ASKED A("01"), "" },
		{ "pointer forwards", ANSWERS("2") "c026" A("01") ASKED A("01"), "" },
	};
	EACH(row, rows, COUNT(rows))
		expect_addresses(row->name, from_hex(row->hex), row->want);
}

#define SRV " 0021 0001 0000003c 000a 0000 0000 6989 "

TEST(targets_are_the_chain_and_then_its_services) {
	static const struct {
		const char *name, *hex, *want;
		size_t aliases;
	} rows[] = {
		{ "chain", ANSWERS("2") B_IO CNAME C_IO ASKED CNAME B_IO, " b.io:0/30 c.io:0/30", 2 },
		{ "SRV", ANSWERS("2") ASKED SRV B_IO ASKED SRV C_IO, " b.io:27017/60 c.io:27017/60", 0 },
		{ "SRV behind an alias", ANSWERS("2") B_IO SRV C_IO ASKED CNAME B_IO,
		  " b.io:0/30 c.io:27017/30", 1 },
		{ "SRV beside an alias", ANSWERS("2") ASKED SRV C_IO ASKED CNAME B_IO, " b.io:0/30", 1 },
		{ "SRV of another name", ANSWERS("1") B_IO SRV C_IO, "", 0 },
		{ "no such service", ANSWERS("1") ASKED "0021 0001 0000003c 0007 0000 0000 0000 00", "", 0 },
		{ "MX", ANSWERS("1") ASKED "000f 0001 0000003c 0006 000a" B_IO, " b.io:25/60", 0 },
		{ "HTTPS alias", ANSWERS("1") ASKED HTTPS "0006 0000" B_IO, " b.io:0/60", 0 },
		{ "HTTPS at the name itself", ANSWERS("1") ASKED HTTPS "0003 0001 00", "", 0 },
		{ "no host", ANSWERS("1") ASKED CNAME "012a c00e", "", 0 },
		{ "loop", ANSWERS("2") ASKED CNAME B_IO B_IO CNAME "0161 c00e", "", 0 },
	};
	EACH(row, rows, COUNT(rows)) {
		struct dns_answer answer;
		char text[256] = "";
		EXPECT(row->name, dns_read_answer(from_hex(row->hex), &answer));
		EACH(target, &answer.targets[0], answer.target_count)
			snprintf(text + strlen(text), sizeof text - strlen(text), " %.9s:%u/%u", target->name,
			         target->port, target->ttl);
		EXPECT(row->name, strcmp(text, row->want) == 0 && answer.alias_count == row->aliases);
	}
}

TEST(an_error_needs_no_question) {
	static const char *const rows[] = {
		"1234 8185 0000 0000 0000 0000",
		"1234 8380 0000 0000 0000 0000",
		"1234 8181 0000 0000 0000 0001 00 0029 1000 00000000 0000",
	};
	struct dns_answer answer;
	for (size_t i = 0; i < COUNT(rows); i++)
		EXPECT(rows[i], dns_read_answer(from_hex(rows[i]), &answer) && answer.only_id &&
		                        answer.question.id == 0x1234);
}

TEST(some_messages_are_no_answers) {
	static const char *const rows[] = {
		"1234 0100 0001 0000 0000 0000" QUESTION,
		"1234 a800 0001 0000 0000 0000" QUESTION,
		"1234 8180 0002 0000 0000 0000" QUESTION QUESTION,
		"1234 8180 0001 0000 0000 0000 0141 02696f 00 0001 0003",
		"1234 8180 0001 0000 0000 0000 0141",
		"1234 8180 0000 0000 0000 0000",
		"1234 8185 0000 0001 0000 0000 00" A("01"),
	};
	struct dns_answer answer;
	for (size_t i = 0; i < COUNT(rows); i++)
		EXPECT(rows[i], !dns_read_answer(from_hex(rows[i]), &answer));
}

static struct writer begin_answer(size_t records) {
	static uint8_t room[UINT16_MAX];
	struct writer writer = WRITER(room);
	writer_hex(&writer, "1234 8180 0001");
	writer_u16(&writer, (uint16_t)records);
	writer_hex(&writer, "0000 0000" QUESTION);
	return writer;
}

TEST(large_answers_give_all_the_addresses_that_fit) {
	static const uint32_t counts[] = { 40, DNS_ADDRESSES, DNS_ADDRESSES + 1, 4094 };
	EACH(count, counts, COUNT(counts)) {
		struct writer writer = begin_answer(*count);
		struct dns_answer answer;
		for (uint32_t i = 0; i < *count; i++) {
			writer_hex(&writer, ASKED "0001 0001 0000003c 0004 c63364");
			writer_u8(&writer, (uint8_t)i);
		}
		assert_true(dns_read_answer(exactly(writer_written(&writer)), &answer));
		assert_int_equal(answer.count, MIN(*count, DNS_ADDRESSES));
		for (size_t i = 0; i < answer.count; i++)
			assert_int_equal(answer.records[i].address.bytes[3], i);
	}
}

/* Given this record, ldns would ask for 4 GiB. */
TEST(a_huge_text_record_is_passed_over) {
	struct writer writer = begin_answer(2);
	writer_hex(&writer, ASKED A("01") ASKED "0010 0001 0000003c");
	writer_u16(&writer, (uint16_t)(writer.size - writer.used - 2));
	while (writer.used < writer.size)
		writer_u8(&writer, 0);
	expect_addresses("TXT", exactly(writer_written(&writer)), "198.51.100.1/60");
}

TEST(a_chain_may_have_32_links) {
	for (uint8_t links = 32; links <= 33; links++) {
		struct writer writer = begin_answer(links + 1U);
		writer_hex(&writer, ASKED);
		for (uint8_t i = 0; i < links; i++) {
			uint32_t name = 0x0100c00eU | (uint32_t)i << 16;
			writer_hex(&writer, CNAME);
			writer_u32(&writer, name);
			writer_u32(&writer, name);
		}
		writer_hex(&writer, A("01"));
		expect_addresses("chain", writer_written(&writer), links == 32 ? "198.51.100.1/30" : "");
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(addresses_belong_to_the_name_asked),
		cmocka_unit_test(targets_are_the_chain_and_then_its_services),
		cmocka_unit_test(an_error_needs_no_question),
		cmocka_unit_test(some_messages_are_no_answers),
		cmocka_unit_test(large_answers_give_all_the_addresses_that_fit),
		cmocka_unit_test(a_huge_text_record_is_passed_over),
		cmocka_unit_test(a_chain_may_have_32_links),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
