/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/turns.h"
#include "../policy/support.h"

#define AUTO_TURNS AUTO(turns_clear)

static const uint8_t bytes[64 * KIB];
static const char owners[8];

/* The packet's id says whose it is. */
static size_t add(struct turns *turns, uint32_t owner, size_t count, size_t size) {
	size_t added = 0;
	while (count--)
		added += turns_add(turns, &owners[owner],
		                   &(struct queued){ .id = owner, .bytes = bytes, .copied = size });
	return added;
}

/* One turn, in which each packet takes its owner's time. */
static void serve(struct turns *turns, const uint64_t *cost_ns, uint64_t *spent_ns) {
	uint64_t allowed_ns = turns_begin(turns), took_ns = 0;
	for (struct kept_packet *packet; took_ns < allowed_ns && (packet = turns_take(turns)); free(packet)) {
		took_ns += cost_ns[packet->queued.id];
		spent_ns[packet->queued.id] += cost_ns[packet->queued.id];
	}
	turns_end(turns, took_ns);
}

TEST(senders_get_equal_time_whatever_their_packets_cost) {
	static const uint64_t cost_ns[] = { 10000, 300000, 5000000 };
	AUTO_TURNS struct turns turns = { 0 };
	uint64_t spent_ns[COUNT(cost_ns)] = { 0 };
	for (uint32_t owner = 0; owner < COUNT(cost_ns); owner++)
		add(&turns, owner, TURN_PACKETS, 60);
	while (spent_ns[0] < 50000000)
		serve(&turns, cost_ns, spent_ns);
	EACH(spent, spent_ns, COUNT(spent_ns))
		assert_in_range(*spent, 49000000, 55500000);
}

TEST(a_newcomer_waits_one_turn_of_each_and_not_for_their_backlog) {
	static const uint64_t cost_ns[] = { 50000, 50000, 50000 };
	AUTO_TURNS struct turns turns = { 0 };
	uint64_t spent_ns[COUNT(cost_ns)] = { 0 };
	add(&turns, 0, TURN_PACKETS, 60);
	add(&turns, 1, TURN_PACKETS, 60);
	add(&turns, 2, 1, 60);
	while (!spent_ns[2])
		serve(&turns, cost_ns, spent_ns);
	assert_int_equal(spent_ns[0] + spent_ns[1], 2 * TURN_NS);
}

TEST(a_full_line_costs_only_its_sender) {
	AUTO_TURNS struct turns turns = { 0 };
	assert_int_equal(add(&turns, 0, TURN_PACKETS + 9, 60), TURN_PACKETS);
	assert_int_equal(add(&turns, 1, 1000, sizeof bytes), TURN_BYTES / sizeof bytes);
	for (uint32_t owner = 2; owner < COUNT(owners) - 1; owner++)
		add(&turns, owner, 1000, sizeof bytes);
	assert_in_range(turns.bytes, 3 * TURN_BYTES, 4 * TURN_BYTES + COUNT(owners) * sizeof bytes);
	assert_int_equal(add(&turns, COUNT(owners) - 1, 1000, 600), TURN_FLOOR_PACKETS);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(senders_get_equal_time_whatever_their_packets_cost),
		cmocka_unit_test(a_newcomer_waits_one_turn_of_each_and_not_for_their_backlog),
		cmocka_unit_test(a_full_line_costs_only_its_sender),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
