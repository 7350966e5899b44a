/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The second and third promises, in simulated time: the bound holds, and honest senders are not harmed. */
#include "model.h"
#include "policy/bound.h"
#include "policy/pool.h"

#include <inttypes.h>

#define SEEDS 60
#define STEPS 1200
#define PACKET_MAX (64 * KIB)
#define SEGMENT 1500

enum {
	PAYLOAD = 1 << ACCOUNT_PAYLOAD | 1 << ACCOUNT_FLOW_CONTROL,
	OVERHEAD = 1 << ACCOUNT_OVERHEAD,
	GRANTED = 1 << ACCOUNT_GRANTED,
	ONE_SANDBOX = (1 << HOSTS) - 1,
	EVERYONE = (1 << CHANNELS) - 1,
};

static uint64_t random_state;

static uint64_t below(uint64_t bound) {
	random_state = random_state * UINT64_C(6364136223846793005) + 1;
	return (random_state >> 24) % bound;
}

/* NULL once in `one_in` times. */
static char *random_budget(uint64_t one_in, bool has_scope) {
	static const char *const choices[] = { "deny", "refuse", "throttle" };
	uint64_t base = 4 * KIB + below(below(4) ? MIB : 2 * PACKET_MAX), limits = 1 + below(15);
	char *text = NULL;
	size_t size;
	if (!below(one_in))
		return NULL;
	FILE *to = must(open_memstream(&text, &size));
	for (enum limit limit = 0; limit_counts_bytes(limit); limit++)
		if (limits >> limit & 1)
			fprintf(to, "%s: %" PRIu64 ", ", limit_key(limit), base * (1 + below(1 + 4 * limit)));
	fprintf(to, "%son_exceed: %s", has_scope && below(2) ? "scope: sandbox, " : "", choices[below(3)]);
	fclose(to);
	return text;
}

/* Each moves hosts in or out of a wildcard. The last has all their names. */
#define EXTRA(host) "{host: '" host "', port: 9000},"
#define ALL_EXTRAS EXTRA("x.w.example") EXTRA("y.w.example") EXTRA("**.w.example")
static const char *const edits[] = { "", (EXTRA("x.w.example")), (EXTRA("y.w.example")),
	                             (EXTRA("**.w.example")), (ALL_EXTRAS) };

static uint64_t long_pause_ms(void) {
	return below(below(4) ? MINUTE_MS : below(4) ? HOUR_MS : DAY_MS);
}

/* The operator's part in a run. `granted` adds up what each channel was given. */
static void maybe_grant(struct model *model, uint64_t granted[CHANNELS]) {
	size_t channel = below(1 + below(CHANNELS));
	uint64_t roll = below(200), bytes = 1 + below(below(2) ? MIB : 2 * PACKET_MAX);
	if (roll < 3) {
		model_grant(model, channel, bytes, SECOND_MS + long_pause_ms());
		granted[channel] += bytes;
	} else if (roll < 4) {
		model_revoke(model, channel);
	}
}

static void step(struct model *model, struct settings *settings) {
	size_t channel = below(1 + below(CHANNELS)), stream = below(STREAMS);
	uint64_t roll = below(400);
	if (roll < 130) {
		model_send(model, channel, stream, ACCOUNT_PAYLOAD,
		           1 + (uint32_t)below(below(2) ? SEGMENT : PACKET_MAX << !below(20)));
	} else if (roll < 210) {
		/* Larger than real ones, so that a few fill the account. */
		for (uint64_t count = below(40); count; count--)
			model_send(model, channel, stream,
			           roll < 170 ? ACCOUNT_OVERHEAD : ACCOUNT_FLOW_CONTROL, SEGMENT);
	} else if (roll < 230) {
		for (uint64_t count = below(60); count; count--) {
			model_look_up(model, channel);
			model_close(model, channel, stream);
			model_send(model, channel, stream, ACCOUNT_OVERHEAD, 40);
		}
	} else if (roll < 240) {
		model_close(model, channel, stream);
	} else if (roll < 310) {
		model_turn_disk(model);
	} else if (roll < 314) {
		model_empty_queue(model);
	} else if (roll < 380) {
		model_wait(model, below(2 * SECOND_MS));
	} else if (roll < 386) {
		model_wait(model, long_pause_ms());
	} else if (roll < 394) {
		settings->more_endpoints = edits[below(COUNT(edits))];
		model_reload(model, settings);
	} else if (roll < 395) {
		model_flush(model);
	} else if (roll < 396) {
		model_reset_counter(model, below(100));
	} else {
		model_crash(model, below(3));
	}
}

struct findings {
	uint64_t seed;
	size_t granted;  /* runs in which grants were put to use */
	size_t tight[2]; /* runs in which payload, and overhead, came within half of the bound */
};

static void hold_to(struct findings *findings, const struct model *model, unsigned channels,
                    struct bound bound, uint64_t span_ms) {
	const uint64_t most[] = { bound.payload, bound.overhead };
	for (size_t i = 0; i < COUNT(most); i++) {
		uint64_t left = model_busiest(model, channels, i ? OVERHEAD : PAYLOAD, span_ms);
		if (left > most[i])
			fail_msg("seed %" PRIu64 ": channels %#x sent %" PRIu64 " bytes of %s in %" PRIu64
			         " ms, and the bound is %" PRIu64,
			         findings->seed, channels, left, i ? "overhead" : "payload", span_ms,
			         most[i]);
		findings->tight[i] += left > most[i] / 2;
	}
}

static void hold_to_the_bound(struct findings *findings, const struct model *model,
                              const struct config *config, uint64_t span_ms) {
	struct bound sum = { 0 };
	for (size_t i = 0; i < SANDBOXES; i++) {
		struct bound bound = bound_of_sandbox(config, config->sandboxes[i], span_ms);
		assert_null(bound.reason);
		hold_to(findings, model, ONE_SANDBOX << i * HOSTS, bound, span_ms);
		sum = bound_sum(sum, bound);
		for (size_t host = 0; host < HOSTS; host++)
			hold_to(findings, model, 1U << (i * HOSTS + host),
			        bound_of_name(config, config->sandboxes[i], config->hosts[host].name,
			                      span_ms),
			        span_ms);
	}
	hold_to(findings, model, EVERYONE, bound_of_node(config, config->nodes[0], sum, span_ms), span_ms);
	EACH(pool, config->pools, config->pool_count)
		hold_to(findings, model, EVERYONE, bound_of_pool(config, pool, span_ms), span_ms);
}

/* What the budgets paid for is held to the plain bound. With what grants paid for, it is held to this one. */
static void hold_to_the_ceilings(const struct findings *findings, const struct model *model,
                                 const struct config *config, const uint64_t granted[CHANNELS],
                                 uint64_t span_ms) {
	struct bound sum = { 0 };
	for (size_t i = 0; i < SANDBOXES; i++) {
		struct granted_host hosts[HOSTS];
		for (size_t host = 0; host < HOSTS; host++)
			hosts[host] =
				(struct granted_host){ config->hosts[host].name, granted[i * HOSTS + host] };
		struct bound bound = bound_with_grants(config, config->sandboxes[i],
		                                       (struct granted){ hosts, HOSTS }, NULL, span_ms);
		if (model_busiest(model, ONE_SANDBOX << i * HOSTS, PAYLOAD | GRANTED, span_ms) >
		    bound.payload)
			fail_msg("seed %" PRIu64 ": grants took sandbox %zu past its bound", findings->seed,
			         i);
		sum = bound_sum(sum, bound);
	}
	if (model_busiest(model, EVERYONE, PAYLOAD | GRANTED, span_ms) >
	    bound_of_node(config, config->nodes[0], sum, span_ms).payload)
		fail_msg("seed %" PRIu64 ": grants took the node past its bound", findings->seed);
	EACH(pool, config->pools, config->pool_count)
		assert_in_range(model_busiest(model, EVERYONE, PAYLOAD | GRANTED, span_ms), 0,
		                bound_of_pool(config, pool, span_ms).payload);
}

TEST(no_window_passes_the_bound) {
	static const uint64_t spans_ms[] = { MINUTE_MS, HOUR_MS, DAY_MS };
	/* A counter that is reset before its row is saved, and one that falls short of its row. */
	static const uint64_t rare[] = { 131, 1306 };
	const char *seeds = getenv("EGWD_SEEDS");
	struct findings findings = { 0 };
	uint64_t count = seeds ? strtoull(seeds, NULL, 10) : SEEDS;
	for (uint64_t turn = 0; turn < count + COUNT(rare); turn++) {
		findings.seed = turn < count ? turn + 1 : rare[turn - count];
		random_state = findings.seed;
		AUTO_FREE char *budget = random_budget(8, true), *operators = random_budget(2, true),
			       *nodes = below(2) ? NULL : random_budget(2, false);
		AUTO_FREE char *pool = findings.seed % 3 ? NULL : random_budget(8, false);
		struct settings settings = { budget, operators, nodes, NULL, pool };
		AUTO_MODEL struct model *model = model_new(&settings);
		uint64_t granted[CHANNELS] = { 0 };
		for (int i = 0; i < STEPS; i++) {
			step(model, &settings);
			if (findings.seed % 2)
				maybe_grant(model, granted);
		}
		findings.granted += model_busiest(model, EVERYONE, GRANTED, DAY_MS) > PACKET_MAX;
		settings.more_endpoints = edits[COUNT(edits) - 1];
		struct config *config = model_config(&settings);
		EACH(span_ms, spans_ms, COUNT(spans_ms)) {
			hold_to_the_bound(&findings, model, config, *span_ms);
			hold_to_the_ceilings(&findings, model, config, granted, *span_ms);
		}
		config_free(config);
	}
	assert_true(findings.tight[0] > count && findings.tight[1] > count);
	assert_true(findings.granted >= count / 8);
}

static struct model *quick_model(struct settings settings) {
	struct model *model = model_new(&settings);
	model->disk_is_quick = true;
	return model;
}

/* Sends until a packet has to wait or is dropped. Returns how much left. */
static uint64_t send_all(struct model *model, size_t channel, uint64_t bytes) {
	uint64_t left = 0;
	while (left < bytes && model_send(model, channel, 0, ACCOUNT_PAYLOAD, SEGMENT))
		left += SEGMENT;
	return left;
}

static void send_until_it_waits(struct model *model, size_t stream, enum account account, uint32_t bytes) {
	for (size_t count = 0; !model_is_waiting(model, 0, stream); count++) {
		assert_true(count < 100000);
		model_send(model, 0, stream, account, bytes);
	}
}

TEST(a_sender_at_80_percent_never_waits) {
	static const struct settings rows[] = {
		{ .budget = "bytes_per_minute: 1MiB" },
		{ .budget = "bytes_per_minute: 1MiB, on_exceed: throttle" },
		{ .budget = "bytes_per_minute: 1MiB, on_exceed: refuse, scope: sandbox" },
		{ .nodes = "bytes_per_minute: 1MiB" },
		{ .pool = "bytes_per_minute: 1MiB" },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = quick_model(*row);
		for (size_t second = 0; second < 600; second++) {
			assert_true(model_send(model, row == rows ? 0 : second % HOSTS, 0, ACCOUNT_PAYLOAD,
			                       MIB * 8 / 10 / 60));
			model_wait(model, SECOND_MS);
		}
	}
}

TEST(lost_credit_never_quarantines_a_sender_at_80_percent) {
	AUTO_MODEL struct model *model = quick_model((struct settings){ .budget = "bytes_per_minute: 1MiB" });
	size_t waits = 0;
	random_state = 1;
	for (size_t second = 0; second < 3000; second++) {
		waits += model_is_waiting(model, 0, 0) ||
		         !model_send(model, 0, 0, ACCOUNT_PAYLOAD, MIB * 8 / 10 / 60);
		model_wait(model, SECOND_MS);
		if (!below(40))
			model_flush(model);
		if (!below(40))
			model_crash(model, below(2));
	}
	assert_true(waits && !model->quarantines);
}

/* 1 GB in an hour, in requests of 0.5 to 3.5 MB, and four such hours in a day. */
TEST(an_agents_day_never_waits_under_the_default_budget) {
	AUTO_MODEL struct model *model = quick_model((struct settings){ 0 });
	random_state = 1;
	for (uint64_t sent = 0; sent < 4 * UINT64_C(1000000000);) {
		uint64_t request = 500000 + below(3000000);
		for (uint64_t end = sent + request; sent < end; sent += PACKET_MAX)
			assert_true(model_send(model, 0, 0, ACCOUNT_PAYLOAD, PACKET_MAX));
		model_wait(model, request * HOUR_MS / 1000000000);
	}
}

static uint64_t longest_silence(const struct model *model, size_t stream) {
	uint64_t longest = 0, last_ms = model->log->at_ms;
	EACH(packet, model->log, model->log_count)
		if (packet->channel == 0 && packet->stream == stream && packet->account == ACCOUNT_PAYLOAD) {
			longest = MAX(longest, packet->at_ms - last_ms);
			last_ms = packet->at_ms;
		}
	return MAX(longest, model->now_ms - last_ms);
}

static uint64_t sent_since(const struct model *model, size_t stream, uint64_t since_ms) {
	uint64_t sum = 0;
	EACH(packet, model->log, model->log_count)
		sum += packet->stream == stream && packet->account == ACCOUNT_PAYLOAD &&
		                       packet->at_ms >= since_ms
		               ? packet->bytes
		               : 0;
	return sum;
}

TEST(a_throttle_is_even_and_fair_and_serves_small_requests) {
	AUTO_MODEL struct model *model = quick_model(
		(struct settings){ .budget = "bytes_per_minute: 1MiB, on_exceed: throttle, scope: sandbox" });
	for (size_t tick = 0; tick < 3000; tick++) {
		for (size_t stream = 0; stream < 2; stream++)
			send_until_it_waits(model, stream, ACCOUNT_PAYLOAD, SEGMENT);
		if (tick % 50 == 49) {
			assert_false(model_is_waiting(model, 1, 2));
			assert_true(model_look_up(model, 1));
			model_send(model, 1, 2, ACCOUNT_PAYLOAD, 300);
		}
		model_wait(model, 50);
	}
	uint64_t steady_ms = model->now_ms - 80 * SECOND_MS;
	uint64_t shares[] = { sent_since(model, 0, steady_ms), sent_since(model, 1, steady_ms) };
	assert_in_range(longest_silence(model, 0), 0, 3 * SECOND_MS);
	assert_in_range(longest_silence(model, 1), 0, 3 * SECOND_MS);
	assert_in_range(shares[0], shares[1] * 9 / 10, shares[1] * 11 / 10);
	assert_in_range((shares[0] + shares[1]) * 60 / 80, MIB * 85 / 100, MIB);
}

TEST(flow_control_takes_half_and_brings_no_quarantine_closer) {
	AUTO_MODEL struct model *model = quick_model((struct settings){ .budget = "bytes_per_minute: 1MiB" });
	for (size_t tick = 0; tick < 3000; tick++) {
		send_until_it_waits(model, 1, ACCOUNT_FLOW_CONTROL, 500);
		model_wait(model, 50);
	}
	assert_in_range(model_busiest(model, 1, 1 << ACCOUNT_FLOW_CONTROL, MINUTE_MS), MIB * 4 / 10, MIB / 2);
	model_close(model, 0, 1);
	uint64_t began_ms = model->now_ms;
	assert_true(send_all(model, 0, MIB) >= MIB / 2 - SEGMENT);
	for (size_t turns = 0; turns < 2000 && sent_since(model, 0, began_ms) < MIB - 2 * SEGMENT; turns++) {
		if (model_is_waiting(model, 0, 0))
			model_wait(model, 100);
		else
			model_send(model, 0, 0, ACCOUNT_PAYLOAD, SEGMENT);
	}
	assert_true(sent_since(model, 0, began_ms) >= MIB - 2 * SEGMENT && !model->quarantines);
	assert_in_range(model->now_ms - began_ms, 0, 65 * SECOND_MS);
	assert_in_range(model_busiest(model, 1, PAYLOAD, MINUTE_MS), 0, MIB);
}

TEST(acks_never_run_dry_and_never_quarantine) {
	static const char *const budgets[] = { "bytes_per_minute: 1MiB", "bytes_per_hour: 20MiB",
		                               "bytes_total: 64MiB" };
	EACH(budget, budgets, COUNT(budgets)) {
		AUTO_MODEL struct model *model = quick_model((struct settings){ .budget = *budget });
		for (size_t second = 0; second < 400; second++) {
			size_t before = model->log_count;
			send_until_it_waits(model, 0, ACCOUNT_OVERHEAD, 250);
			model_wait(model, 3 * SECOND_MS);
			assert_true(model->log_count > before);
		}
		assert_int_equal(model->quarantines, 0);
	}
}

TEST(an_idle_sandbox_loses_nothing_to_power_cuts) {
	AUTO_MODEL struct model *model = quick_model((struct settings){ .budget = "bytes_total: 600000" });
	assert_int_equal(send_all(model, 0, 150000), 150000);
	model_close(model, 0, 0);
	model_wait(model, 10 * SECOND_MS);
	for (int cuts = 0; cuts < 3; cuts++)
		model_crash(model, false);
	assert_int_equal(send_all(model, 0, 445500), 445500);
	model_wait(model, DAY_MS + HOUR_MS);
	assert_int_equal(send_all(model, 0, MIB), 4500);
}

TEST(charges_for_packets_that_the_kernel_dropped_are_not_kept) {
	AUTO_MODEL struct model *model =
		quick_model((struct settings){ .budget = "bytes_per_minute: 1MiB, on_exceed: throttle" });
	for (size_t count = 0; count < 1200; count++)
		model_send(model, 0, 0, ACCOUNT_PAYLOAD, SEGMENT);
	model_empty_queue(model);
	for (size_t second = 0; second < 200; second++)
		model_wait(model, SECOND_MS);
	for (size_t tick = 0; tick < 1200; tick++) {
		send_until_it_waits(model, 0, ACCOUNT_PAYLOAD, SEGMENT);
		model_wait(model, 50);
	}
	assert_in_range(model_busiest(model, 1, PAYLOAD, MINUTE_MS), MIB / 2, MIB);
}

TEST(no_edit_gives_spending_back) {
	for (size_t edit = 0; edit < COUNT(edits) * COUNT(edits); edit++)
		for (size_t restarts = 0; restarts < 2; restarts++) {
			struct settings settings = { .budget = "bytes_total: 600000",
				                     .more_endpoints = edits[edit / COUNT(edits)] };
			AUTO_MODEL struct model *model = quick_model(settings);
			model_look_up(model, 3);
			assert_int_equal(send_all(model, 2, 450000), 450000);
			model_close(model, 2, 0);
			model_wait(model, 10 * SECOND_MS);
			settings.more_endpoints = edits[edit % COUNT(edits)];
			model_reload(model, &settings);
			if (restarts)
				model_crash(model, false);
			assert_in_range(send_all(model, 2, MIB), 147000, 150000);
			assert_in_range(send_all(model, 0, MIB), 598500, 600000);
		}
}

TEST(a_push_under_a_grant_never_waits_and_costs_the_budget_nothing) {
	static const char *const budgets[] = { "bytes_per_minute: 1MiB",
		                               "bytes_total: 1MiB, on_exceed: refuse",
		                               "bytes_per_hour: 1MiB, scope: sandbox" };
	EACH(budget, budgets, COUNT(budgets))
		for (size_t channel = 0; channel < HOSTS; channel += 2) {
			AUTO_MODEL struct model *model = quick_model((struct settings){ .budget = *budget });
			model_grant(model, channel, 12 * MIB, HOUR_MS);
			model_grant(model, channel, 8 * MIB, HOUR_MS);
			assert_true(send_all(model, channel, 20 * MIB) >= 20 * MIB);
			assert_true(send_all(model, channel, MIB * 9 / 10) >= MIB * 9 / 10 &&
			            !model->quarantines);
			assert_in_range(send_all(model, channel, MIB), 0, MIB / 10);
		}
}

TEST(a_grant_is_for_one_host_of_a_wildcard) {
	AUTO_MODEL struct model *model = quick_model((struct settings){ .budget = "bytes_total: 600000" });
	model_grant(model, 2, 8 * MIB, HOUR_MS);
	assert_int_equal(send_all(model, 3, MIB), 600000);
	assert_true(send_all(model, 2, 4 * MIB) >= 4 * MIB);
	model_wait(model, HOUR_MS);
	assert_int_equal(send_all(model, 2, MIB), 0);
}

TEST(no_crash_refills_a_grant) {
	for (unsigned way = 0; way < 8; way++) {
		AUTO_MODEL struct model *model =
			quick_model((struct settings){ .budget = "bytes_total: 1MiB, on_exceed: refuse" });
		bool kernel_survives = way & 1, meter_is_saved = way & 2, idle = way & 4;
		model_send(model, 1, 0, ACCOUNT_PAYLOAD, 100);
		model_grant(model, 0, 4 * MIB, HOUR_MS);
		model_revoke(model, 1); /* which commits */
		if (meter_is_saved)
			send_all(model, 0, MIB);
		model->disk_is_quick = idle;
		send_all(model, 0, 100 * KIB);
		if (idle) {
			model_close(model, 0, 0);
			model_close(model, 1, 0);
			model_wait(model, 10 * SECOND_MS);
		}
		model_crash(model, kernel_survives);
		model->disk_is_quick = true;
		send_all(model, 0, 8 * MIB);
		assert_in_range(model_busiest(model, 1, GRANTED, DAY_MS),
		                4 * MIB - (idle ? 8 * KIB : 512 * KIB), 4 * MIB);
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_window_passes_the_bound),
		cmocka_unit_test(a_sender_at_80_percent_never_waits),
		cmocka_unit_test(lost_credit_never_quarantines_a_sender_at_80_percent),
		cmocka_unit_test(an_agents_day_never_waits_under_the_default_budget),
		cmocka_unit_test(a_throttle_is_even_and_fair_and_serves_small_requests),
		cmocka_unit_test(flow_control_takes_half_and_brings_no_quarantine_closer),
		cmocka_unit_test(acks_never_run_dry_and_never_quarantine),
		cmocka_unit_test(an_idle_sandbox_loses_nothing_to_power_cuts),
		cmocka_unit_test(charges_for_packets_that_the_kernel_dropped_are_not_kept),
		cmocka_unit_test(no_edit_gives_spending_back),
		cmocka_unit_test(a_push_under_a_grant_never_waits_and_costs_the_budget_nothing),
		cmocka_unit_test(a_grant_is_for_one_host_of_a_wildcard),
		cmocka_unit_test(no_crash_refills_a_grant),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
