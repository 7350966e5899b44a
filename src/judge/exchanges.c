/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/exchanges.h"

#define ANSWER_WITHIN_MS (30 * SECOND_MS)
#define KEEP_MS (2 * MINUTE_MS)

struct exchange_key {
	struct tuple tuple;
	uint32_t name_hash;
	uint16_t id, type;
};
_Static_assert(sizeof(struct exchange_key) == sizeof(struct tuple) + 8, "no padding");

struct exchange {
	UT_hash_handle hh;
	struct exchange_key key;
	uint64_t asked_ms;
	bool answered;
};

static struct exchange_key key_of(const struct tuple *tuple, const struct dns_question *question) {
	if (!question)
		return (struct exchange_key){ .tuple = *tuple };
	return (struct exchange_key){ *tuple, hash_bytes(question->name, strlen(question->name)),
		                      question->id, question->type };
}

static struct exchange *find(const struct sandbox *sandbox, const struct exchange_key *key) {
	struct exchange *exchange;
	HASH_FIND(hh, sandbox->exchanges, key, sizeof *key, exchange);
	return exchange;
}

static void exchange_free(struct sandbox *sandbox, struct exchange *exchange) {
	HASH_DEL(sandbox->exchanges, exchange);
	free(exchange);
}

bool exchange_begin(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                    const struct dns_question *question, struct tuple *evicted) {
	struct exchange *exchange = must_alloc(sizeof *exchange);
	*exchange = (struct exchange){ .key = key_of(tuple, question), .asked_ms = state->now_ms };
	struct exchange *earlier = find(sandbox, &exchange->key), *oldest = sandbox->exchanges;
	bool is_new = !earlier;
	if (earlier) {
		exchange_free(sandbox, earlier);
	} else if (HASH_COUNT(oldest) >= EXCHANGES_PER_SANDBOX) {
		if (oldest->key.tuple.protocol == IPPROTO_UDP &&
		    memcmp(&oldest->key.tuple, tuple, sizeof *tuple) != 0)
			*evicted = oldest->key.tuple;
		exchange_free(sandbox, oldest);
	}
	HASH_ADD(hh, sandbox->exchanges, key, sizeof exchange->key, exchange);
	return is_new;
}

static bool answer(const struct state *state, struct exchange *exchange) {
	if (!exchange || exchange->answered || state->now_ms > exchange->asked_ms + ANSWER_WITHIN_MS)
		return false;
	exchange->answered = true;
	return true;
}

bool exchange_answer(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                     const struct dns_question *question) {
	struct exchange_key key = key_of(tuple, question);
	return answer(state, find(sandbox, &key));
}

/* Such answers are rare, so they have no index. */
bool exchange_answer_id(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                        uint16_t id) {
	HASH_EACH(exchange, sandbox->exchanges)
		if (exchange->key.id == id && memcmp(&exchange->key.tuple, tuple, sizeof *tuple) == 0 &&
		    answer(state, exchange))
			return true;
	return false;
}

bool exchanges_await(const struct sandbox *sandbox, uint64_t since_ms) {
	HASH_EACH(exchange, sandbox->exchanges)
		if (exchange->key.type && !exchange->answered && exchange->asked_ms >= since_ms)
			return true;
	return false;
}

void exchanges_expire(const struct state *state, struct sandbox *sandbox) {
	while (sandbox->exchanges && state->now_ms > sandbox->exchanges->asked_ms + KEEP_MS)
		exchange_free(sandbox, sandbox->exchanges);
}

void exchanges_clear(struct sandbox *sandbox) {
	HASH_EACH(exchange, sandbox->exchanges)
		exchange_free(sandbox, exchange);
}
