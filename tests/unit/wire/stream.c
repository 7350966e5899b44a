/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "wire/stream.h"
#include "support.h"

TEST(a_segment_is_judged_against_what_came_before) {
	static const struct {
		const char *name, *data, *start;
		int offset;
		enum stream_result want;
	} rows[] = {
		{ "fills the gap", "cd", "abcdef", 2, STREAM_OK },
		{ "covers everything", "abcdefg", "abcdefg", 0, STREAM_OK },
		{ "leaves one byte out", "c", "abc", 2, STREAM_OK },
		{ "differs in its first byte", "Bcd", "ab", 1, STREAM_CONFLICT },
		{ "differs beyond the gap", "cdE", "ab", 2, STREAM_CONFLICT },
		{ "begins too early", "?ab", "ab", -1, STREAM_CONFLICT },
		{ "empty keep-alive", "", "ab", -1, STREAM_OK },
		{ "straddles the end", "yz", "ab", STREAM_SIZE - 1, STREAM_OK },
		{ "far beyond the end", "yz", "ab", INT32_MAX, STREAM_OK },
	};
	EACH(row, rows, COUNT(rows)) {
		struct stream stream = { .first_seq = UINT32_MAX - 2 };
		uint32_t seq = stream.first_seq + (uint32_t)row->offset;
		assert_int_equal(stream_add(&stream, stream.first_seq + 4, BYTES("ef")), STREAM_OK);
		assert_int_equal(stream_start(&stream).left, 0);
		assert_int_equal(stream_add(&stream, stream.first_seq, BYTES("ab")), STREAM_OK);
		EXPECT(row->name,
		       stream_agrees(&stream, seq, text_bytes(row->data)) == (row->want == STREAM_OK));
		EXPECT(row->name, stream_add(&stream, seq, text_bytes(row->data)) == row->want);
		EXPECT(row->name, cursor_is_text(stream_start(&stream), row->start));
		stream_free(&stream);
	}
}

struct model {
	uint8_t sent[STREAM_SIZE + 2048];
	bool arrived[STREAM_SIZE + 1];
};

static enum stream_result model_add(struct model *model, size_t offset, struct cursor data) {
	bool arrived[STREAM_SIZE + 1];
	size_t pieces = 0;
	memcpy(arrived, model->arrived, sizeof arrived);
	for (size_t i = offset; i < offset + data.left && i < STREAM_SIZE; i++) {
		if (arrived[i] && model->sent[i] != data.at[i - offset])
			return STREAM_CONFLICT;
		arrived[i] = true;
	}
	for (size_t i = 0; i < STREAM_SIZE; i++)
		pieces += arrived[i] && !arrived[i + 1];
	if (pieces > STREAM_PIECES)
		return STREAM_SHREDDED;
	memcpy(model->arrived, arrived, sizeof arrived);
	memcpy(model->sent + offset, data.at, data.left);
	return STREAM_OK;
}

static void play(uint64_t seed, unsigned outcomes[static 3]) {
	static struct model model;
	struct stream stream = { .first_seq = UINT32_MAX - random_below(&seed, 2 * STREAM_SIZE) };
	size_t address_class = seed % 3 ? 200 : STREAM_SIZE + 500,
	       longest = address_class / (12 + random_below(&seed, 60)) + 1;
	memset(model.arrived, 0, sizeof model.arrived);
	for (size_t i = 0; i < sizeof model.sent; i++)
		model.sent[i] = (uint8_t)random_below(&seed, 256);

	for (int step = 0; step < 120; step++) {
		uint8_t bytes[1500];
		size_t offset = random_below(&seed, 8) ? random_below(&seed, address_class)
		                                       : stream_start(&stream).left;
		struct cursor data = { bytes, 1 + random_below(&seed, longest) };
		memcpy(bytes, model.sent + offset, data.left);
		if (random_below(&seed, 8) == 0)
			bytes[random_below(&seed, data.left)] ^= 1;

		enum stream_result want = model_add(&model, offset, data);
		assert_int_equal(stream_add(&stream, stream.first_seq + (uint32_t)offset, exactly(data)),
		                 want);
		size_t whole = strlen((const char *)model.arrived);
		assert_true(same_bytes(stream_start(&stream), (struct cursor){ model.sent, whole }));
		assert_true(stream.capacity <= STREAM_SIZE);
		outcomes[want]++;
	}
	stream_free(&stream);
}

TEST(any_order_and_overlap_matches_a_model) {
	unsigned outcomes[3] = { 0 };
	for (uint64_t seed = 1; seed <= 100; seed++)
		play(seed, outcomes);
	assert_true(outcomes[STREAM_OK] && outcomes[STREAM_CONFLICT] && outcomes[STREAM_SHREDDED]);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_segment_is_judged_against_what_came_before),
		cmocka_unit_test(any_order_and_overlap_matches_a_model),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
