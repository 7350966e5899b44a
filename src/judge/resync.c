/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/resync.h"

#include "base/marks.h"
#include "judge/exchanges.h"
#include "judge/proxied.h"

struct saved_flow *saved_flow_add(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                                  const char *host) {
	struct saved_flow *saved = must_alloc(sizeof *saved + strlen(host) + 1);
	*saved = (struct saved_flow){ .record.kind = RECORD_FLOW, .sandbox = sandbox, .tuple = *tuple };
	text_copy(saved->host, strlen(host) + 1, host);
	HASH_ADD(hh, state->saved_flows, tuple, sizeof *tuple, saved);
	sandbox->saved_flows++;
	return saved;
}

struct saved_flow *saved_flow_find(const struct state *state, const struct tuple *tuple) {
	struct saved_flow *saved;
	HASH_FIND(hh, state->saved_flows, tuple, sizeof *tuple, saved);
	return saved;
}

static void saved_flow_free(struct state *state, struct saved_flow *saved) {
	HASH_DEL(state->saved_flows, saved);
	saved->sandbox->saved_flows--;
	if (saved->proxied)
		unacked_clear(&saved->proxied->unacked);
	free(saved->proxied);
	free(saved);
}

void saved_flows_clear(struct state *state) {
	HASH_EACH(saved, state->saved_flows)
		saved_flow_free(state, saved);
}

bool resync_awaits_answers(const struct state *state, uint64_t since_ms) {
	HASH_EACH(sandbox, state->sandboxes)
		if (exchanges_await(sandbox, since_ms))
			return true;
	HASH_EACH(flow, state->flows)
		if (flow->state == FLOW_PENDING && !flow->closed && !flow->handshake->agreed &&
		    flow->since_ms >= since_ms)
			return true;
	return false;
}

void resync_save_pending(struct state *state) {
	HASH_EACH(flow, state->flows)
		if (flow->state == FLOW_PENDING && !flow->closed && !flow->lifeline &&
		    flow->handshake->agreed) {
			flow->judged_end = flow->handshake->stream.first_seq;
			record_change(state, &flow->record);
		} else if (flow->state == FLOW_ADMITTED && !flow->closed && proxied_is_followed(flow)) {
			flow->proxied->stopped = true;
			record_change(state, &flow->record);
		}
}

void resync_drop_pending(struct state *state) {
	HASH_EACH(saved, state->saved_flows)
		if (!*saved->host || (saved->proxied && saved->proxied->stopped))
			record_drop(state, &saved->record);
}

static bool was_admitted(uint8_t mark) {
	return mark & MARK_SLOT && (mark & MARK_SLOT) != MARK_PENDING;
}

struct takeover resync_saved(struct state *state, struct saved_flow *saved, uint8_t mark) {
	struct takeover takeover = { 0 };
	if (flow_find(state, &saved->tuple) || !(*saved->host ? was_admitted(mark) : mark == MARK_PENDING)) {
		record_drop(state, &saved->record);
	} else if (*saved->host) {
		struct flow *flow = takeover.flow = flow_new(state, saved->sandbox, &saved->tuple);
		flow->record.row = saved->record.row;
		flow->taken_over = true;
		flow->named = saved->named;
		flow->judged_end = saved->judged_end;
		flow->unanswered = mark & MARK_UNANSWERED;
		if (saved->proxied)
			proxied_resume(flow, saved->proxied, !flow->unanswered);
		saved->proxied = NULL;
		text_copy(takeover.host, sizeof takeover.host, saved->host);
	} else { /* none of its bytes has left, so the client sends them all again */
		struct flow *flow = takeover.flow = flow_new(state, saved->sandbox, &saved->tuple);
		flow->handshake = must_alloc(sizeof *flow->handshake);
		flow->handshake->stream.first_seq = saved->judged_end;
		flow->handshake->agreed = true;
	}
	saved_flow_free(state, saved);
	return takeover;
}

static bool is_exempt(const struct config *config, const struct address *address) {
	EACH(bridge, config->bridges, config->bridge_count)
		if (address_among(address, (*bridge)->exempt, (*bridge)->exempt_count))
			return true;
	return false;
}

bool resync_is_stray(const struct state *state, const struct tracked *connection) {
	const struct address *source = &connection->tuple.source;
	if (sandbox_at(state, source))
		return connection->mark && !flow_find(state, &connection->tuple);
	/* A sandbox's subnet may take in its gateway, which is this machine. */
	if (connection->to_control_node &&
	    address_equal(&connection->reply_source, &connection->tuple.destination))
		return false;
	return sandbox_at(state, &connection->reply_source) && !connection->from_control_node &&
	       !is_exempt(state->config, source);
}

/* It goes on if its address leaves no doubt about its meter. */
struct takeover resync_stray(struct state *state, const struct tracked *connection) {
	const struct tuple *tuple = &connection->tuple;
	const struct route route = { sandbox_at(state, &tuple->source), tuple, connection->to_control_node,
		                     false };
	struct takeover takeover = { 0 };
	if (!route.sandbox || connection->closed || !was_admitted(connection->mark) ||
	    connection->mark & MARK_UNANSWERED || leads_to_proxy(state, &route) ||
	    !access_is_plain(state, &route))
		return takeover;
	struct access access = access_by_any_name(state, &route);
	if (access.refusal)
		return takeover;
	takeover.flow = flow_new(state, route.sandbox, tuple);
	takeover.flow->named = takeover.flow->taken_over = true;
	text_copy(takeover.host, sizeof takeover.host, access.host);
	return takeover;
}

bool resync_must_leave_flowtable(const struct state *state, const struct address *source, bool behind_link) {
	return !is_exempt(state->config, source) && (sandbox_at(state, source) || behind_link);
}
