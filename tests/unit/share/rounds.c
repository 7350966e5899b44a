/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The real rounds of several control nodes, against a model of etcd and of their daemons, in simulated time.
 * Each daemon spends all the credit that it may. Tests read only the log of what left.
 */
#include "../policy/support.h"
#include "control/pool_json.h"
#include "share/round.h"

#include <inttypes.h>

#define NODES 3
#define STEP_MS 250
#define STEPS 2400
#define MINUTE (MINUTE_MS / STEP_MS)
#define POOL (64 * MIB)
#define SEEDS 8

struct key {
	char name[64], value[2048];
	int64_t revision;
};

struct database {
	struct key keys[NODES];
	int64_t revision;
	size_t step;
};

struct node {
	struct share share;
	struct shared_pool pool;
	json_t *memory; /* in the daemon's store */
	uint64_t boot_ms, connected_ms;
	uint64_t credit, credit_until_ms, charged;
	uint64_t sent[STEPS];
	size_t answered_step;
	bool sending, stopped, cut_off, loses_answers;
};

static struct world {
	struct node nodes[NODES], *current;
	struct database etcd, snapshot;
	enum limit limit;
	size_t step;
	uint64_t random;
} world;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
uint64_t __wrap_boot_clock_ms(void);
uint64_t __wrap_etcd_connected_ms(const struct etcd *etcd);
char *__wrap_etcd_transact(struct etcd *etcd, struct etcd_txn *txn);
int __wrap_fail(const char *format, ...);

/* No two control nodes agree on the time. */
uint64_t __wrap_boot_clock_ms(void) {
	return world.current->boot_ms + world.step * STEP_MS;
}

uint64_t __wrap_etcd_connected_ms(const struct etcd *etcd) {
	(void)etcd;
	return world.current->connected_ms;
}

int __wrap_fail(const char *format, ...) {
	(void)format;
	return EXIT_FAILURE;
}

char *__wrap_etcd_transact(struct etcd *etcd, struct etcd_txn *txn) {
	struct node *node = world.current;
	struct key *own = &world.etcd.keys[txn->key[strlen(txn->key) - 1] - '0'];
	(void)etcd;
	if (!node->cut_off && own->revision == txn->revision) {
		text_copy(own->name, sizeof own->name, txn->key + strlen(txn->prefix));
		text_copy(own->value, sizeof own->value, txn->value);
		own->revision = ++world.etcd.revision;
		txn->put = !node->loses_answers;
	}
	if (node->cut_off || node->loses_answers) {
		node->connected_ms = 0;
		return must_copy("no answer");
	}
	node->connected_ms = node->connected_ms ?: __wrap_boot_clock_ms();
	EACH(key, world.etcd.keys, NODES)
		if (key->revision)
			txn->take(txn->context, (struct cursor){ (uint8_t *)key->name, strlen(key->name) },
			          (struct cursor){ (uint8_t *)key->value, strlen(key->value) },
			          key->revision);
	return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static uint64_t below(uint64_t bound) {
	world.random = world.random * UINT64_C(6364136223846793005) + 1;
	return (world.random >> 24) % bound;
}

/* Within the limit's window, as it is at that step. */
static uint64_t sent_by(const struct node *node, size_t step) {
	uint64_t sum = 0;
	for (size_t i = world.limit == LIMIT_BYTES_TOTAL ? 0 : less_or_zero(step, MINUTE); i <= step; i++)
		sum += node->sent[i];
	return sum;
}

static void restart_share(struct node *node) {
	free(node->pool.peers.items);
	free(node->pool.fault);
	node->pool = (struct shared_pool){ .name = { "research" } };
	node->connected_ms = 0;
	snprintf(node->share.writer.text, sizeof node->share.writer.text, "%zu", world.step);
}

static void exchange(struct node *node) {
	struct pool_part part = {
		.credit = { [MEASURE_PAYLOAD] = node->credit, [MEASURE_OVERHEAD] = POOL / 64 }
	};
	part.limits[world.limit] = POOL;
	part.used[MEASURE_PAYLOAD][world.limit] = sent_by(node, world.step);
	AUTO_JSON json_t *report = must(json_pack(
		"{sos{sI}s{sI}sbsO*}", "part", pool_part_json(&part), "charged", "payload",
		(json_int_t)node->charged, "lacked", "payload", (json_int_t)(node->sending ? 1500 : 0),
		"waiting", node->sending, "memory", node->pool.reported_ms ? NULL : node->memory));
	AUTO_JSON json_t *answer = must(json_object());
	pool_serve(&node->share, &node->pool, report, answer);
	if (json_object_get(answer, "others")) {
		node->credit += get_number(json_object_get(answer, "granted"), "payload");
		node->credit_until_ms = __wrap_boot_clock_ms() + credit_lifetime_ms(part.limits);
		node->answered_step = world.step;
		json_decref(node->memory);
		node->memory = json_incref(json_object_get(answer, "memory"));
	}
	node->credit = less_or_zero(node->credit, get_number(json_object_get(answer, "excess"), "payload"));
}

static void turn(struct node *node) {
	world.current = node;
	if (__wrap_boot_clock_ms() >= node->credit_until_ms)
		node->credit = 0;
	uint64_t bytes = node->sending ? MIN(node->credit, 4 * MIB) : 0;
	node->credit -= bytes;
	node->charged += bytes;
	node->sent[world.step] = bytes;
	if (!node->stopped)
		exchange(node);
}

/* One that has not cannot tell that etcd has gone back, unless a peer is there to say so. */
static bool all_wrote_since_the_snapshot(void) {
	EACH(node, world.nodes, NODES)
		if (node->answered_step <= world.snapshot.step)
			return false;
	return true;
}

static void restore(void) {
	world.etcd = world.snapshot;
	world.snapshot.step = world.step;
	EACH(node, world.nodes, NODES)
		node->connected_ms = 0;
}

static void make_trouble(void) {
	struct node *node = &world.nodes[below(NODES)];
	uint64_t roll = below(400);
	if (roll < 8)
		node->sending = !node->sending;
	else if (roll < 11)
		node->cut_off = !below(2);
	else if (roll < 14)
		node->stopped = !below(2);
	else if (roll < 17)
		node->loses_answers = !below(3);
	else if (roll < 20)
		restart_share(node);
	else if (roll < 22)
		world.snapshot = world.etcd;
	else if (roll == 22 && all_wrote_since_the_snapshot())
		restore();
}

/* Returns the most that left in any window. */
static uint64_t run(enum limit limit, size_t senders, uint64_t seed, void (*trouble)(void)) {
	static char prefix[] = "/egwd/";
	static const struct etcd_config config = { .prefix = prefix };
	uint64_t most = 0;
	memset(&world, 0, sizeof world);
	world.limit = limit;
	world.random = seed;
	for (size_t i = 0; i < NODES; i++) {
		struct node *node = &world.nodes[i];
		node->share.config = &config;
		node->share.id.text[0] = (char)('0' + i);
		node->boot_ms = MINUTE_MS + i * 3 * DAY_MS;
		node->sending = i < senders;
		restart_share(node);
	}
	for (world.step = 0; world.step < (seed ? STEPS : 2 * MINUTE); world.step++) {
		uint64_t sum = 0;
		world.etcd.step = world.step;
		if (trouble)
			trouble();
		EACH(node, world.nodes, NODES) {
			turn(node);
			sum += sent_by(node, world.step);
		}
		most = MAX(most, sum);
	}
	EACH(node, world.nodes, NODES) {
		restart_share(node);
		json_decref(node->memory);
	}
	return most;
}

static const enum limit limits[] = { LIMIT_BYTES_PER_MINUTE, LIMIT_BYTES_TOTAL };

TEST(with_no_fault_any_number_of_senders_get_the_pool) {
	EACH(limit, limits, COUNT(limits))
		for (size_t senders = 1; senders <= NODES; senders++)
			assert_in_range(run(*limit, senders, 0, NULL), POOL - POOL / 20, POOL);
}

TEST(no_fault_lets_a_window_pass_the_pool) {
	const char *seeds = getenv("EGWD_SEEDS");
	EACH(limit, limits, COUNT(limits))
		for (uint64_t seed = 1; seed <= (seeds ? strtoull(seeds, NULL, 10) : SEEDS); seed++) {
			uint64_t most = run(*limit, seed % NODES, seed, make_trouble);
			if (most > POOL || most < POOL / 4)
				fail_msg("seed %" PRIu64 ": %" PRIu64 " bytes left under %s", seed, most,
				         limit_key(*limit));
		}
}

/* Between two rounds of its idle peers, one sends much and is then lost along with etcd. */
static void lose_a_claim(void) {
	if (world.step == MINUTE / 10)
		world.snapshot = world.etcd;
	if (world.step == MINUTE / 4)
		world.nodes[0].sending = true;
	if (!world.nodes[0].cut_off && world.nodes[0].charged > POOL / 4) {
		world.nodes[0].cut_off = world.nodes[1].sending = world.nodes[2].sending = true;
		restore();
	}
}

TEST(a_claim_that_a_restore_lost_is_not_lent_again) {
	assert_in_range(run(LIMIT_BYTES_TOTAL, 0, 0, lose_a_claim), POOL / 4, POOL);
	assert_in_range(run(LIMIT_BYTES_PER_MINUTE, 0, 1, lose_a_claim), POOL - POOL / 20, POOL);
}

TEST(a_vanished_nodes_credit_counts_until_it_can_no_longer_be_in_a_window) {
	static const struct {
		uint64_t age_s, used, credit;
	} rows[] = { { 10, 100, 20 }, { 20, 120, 0 }, { 66, 120, 0 },
		     { 67, 20, 0 },   { 126, 20, 0 }, { 127, 0, 0 } };
	const struct peer peer = { .part = { .limits[LIMIT_BYTES_PER_MINUTE] = POOL,
		                             .used[MEASURE_PAYLOAD][LIMIT_BYTES_PER_MINUTE] = 100,
		                             .credit[MEASURE_PAYLOAD] = 20 } };
	EACH(row, rows, COUNT(rows)) {
		const struct pool_part part = peer_part(&peer, row->age_s * SECOND_MS);
		assert_int_equal(part.used[MEASURE_PAYLOAD][LIMIT_BYTES_PER_MINUTE], row->used);
		assert_int_equal(part.credit[MEASURE_PAYLOAD], row->credit);
	}
}

TEST(a_retired_node_still_counts_against_a_total) {
	struct peer peer = { .part = { .limits[LIMIT_BYTES_TOTAL] = KIB,
		                       .used[MEASURE_PAYLOAD][LIMIT_BYTES_TOTAL] = 100,
		                       .credit[MEASURE_PAYLOAD] = 20 } };
	peer_retire(&peer, 2 * DAY_MS);
	assert_false(peer.gone);
	peer_retire(&peer, 3 * DAY_MS);
	const struct pool_part part = peer_part(&peer, 300 * DAY_MS);
	assert_true(peer.gone && !part.limits[LIMIT_BYTES_TOTAL]);
	assert_int_equal(part.used[MEASURE_PAYLOAD][LIMIT_BYTES_TOTAL], 120);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(with_no_fault_any_number_of_senders_get_the_pool),
		cmocka_unit_test(no_fault_lets_a_window_pass_the_pool),
		cmocka_unit_test(a_claim_that_a_restore_lost_is_not_lent_again),
		cmocka_unit_test(a_vanished_nodes_credit_counts_until_it_can_no_longer_be_in_a_window),
		cmocka_unit_test(a_retired_node_still_counts_against_a_total),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
