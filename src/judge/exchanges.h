/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The UDP exchanges and DNS queries that a sandbox has begun. An answer binds only if it matches one. They
 * are kept for as long as conntrack keeps theirs, so that the cap here also caps a sandbox's share of that
 * table.
 */
#pragma once

#include "judge/state.h"
#include "parse/facts.h"

#define EXCHANGES_PER_SANDBOX 4096

/*
 * `question` is NULL for UDP other than DNS. Returns whether the exchange is new. If an old one had to go,
 * `evicted` is its tuple; otherwise it is left alone.
 */
bool exchange_begin(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                    const struct dns_question *question, struct tuple *evicted);
/* Each query is answered once. */
bool exchange_answer(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                     const struct dns_question *question);
/* The same for an answer that has no question. */
bool exchange_answer_id(struct state *state, struct sandbox *sandbox, const struct tuple *tuple, uint16_t id);

/* Whether one that was begun since then has had no answer. */
bool exchanges_await(const struct sandbox *sandbox, uint64_t since_ms);
void exchanges_expire(const struct state *state, struct sandbox *sandbox);
void exchanges_clear(struct sandbox *sandbox);
