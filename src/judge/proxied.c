/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/proxied.h"

#include "judge/bindings.h"
#include "policy/deny.h"
#include "policy/proxies.h"

/* A proxy that has a name may be at any address. */
static bool may_be_at(const struct config *config, const struct proxy_config *proxy,
                      const struct route *route) {
	const struct tuple *tuple = route->tuple;
	const struct sandbox_config *sandbox = route->sandbox->config;
	return proxy->port == tuple->destination_port && proxy_serves(proxy, sandbox) &&
	       (!proxy->address.family || address_equal(&proxy->address, &tuple->destination)) &&
	       !denied_by(config, sandbox, proxy->host, &tuple->destination, proxy->port);
}

bool leads_to_proxy(struct state *state, const struct route *route) {
	EACH(proxy, state->config->proxies, state->config->proxy_count)
		if (!route->lifeline && may_be_at(state->config, proxy, route) &&
		    (proxy->address.family ||
		     binding_use(state, route->sandbox, proxy->host, &route->tuple->destination)))
			return true;
	return false;
}

void proxied_begin(struct state *state, const struct route *route, struct flow *flow) {
	if (flow->proxied || flow->state != FLOW_PENDING || !leads_to_proxy(state, route))
		return;
	uint32_t seq = flow->handshake->stream.first_seq;
	flow->proxied = must_alloc(sizeof *flow->proxied);
	*flow->proxied =
		(struct proxied){ .requests.seq = seq, .acked = seq, .host_seq = seq, .saved_seq = seq };
}

enum reason proxied_review(const struct state *state, const struct flow *flow, const char *host) {
	const struct route to_proxy = proxied_route(flow, &flow->tuple);
	const struct route to_target = proxied_route(flow, &flow->proxied->target);
	EACH(proxy, state->config->proxies, state->config->proxy_count)
		if (may_be_at(state->config, proxy, &to_proxy))
			return access_review(state, &to_target, host, flow->named);
	return REASON_PROXY_NOT_LISTED;
}

void proxied_save(struct state *state, struct flow *flow) {
	flow->proxied->saved_seq = flow->proxied->requests.seq;
	if (!flow->closed)
		record_change(state, &flow->record);
}

void proxied_count_memory(struct flow *flow) {
	struct proxied *proxied = flow->proxied;
	flow->sandbox->proxied_bytes -= proxied->memory;
	proxied->memory = proxied->unacked.memory + proxied->requests.partial.capacity +
	                  proxied->replies.partial.capacity;
	flow->sandbox->proxied_bytes += proxied->memory;
}

void proxied_drop_bytes(struct flow *flow) {
	if (!flow->proxied)
		return;
	unacked_clear(&flow->proxied->unacked);
	stream_free(&flow->proxied->requests.partial);
	stream_free(&flow->proxied->replies.partial);
	proxied_count_memory(flow);
}

/*
 * After a crash the record may be behind the stream. A client could then have bytes judged that the proxy
 * ignores as repeats, so only the rest of a body may pass. Only a tunnel is ever marked as answered.
 */
void proxied_resume(struct flow *flow, struct proxied *saved, bool answered) {
	flow->proxied = saved;
	if (!saved->stopped && saved->phase != PROXY_TUNNEL) {
		bool opened = answered && saved->phase != PROXY_PLAIN && saved->phase != PROXY_SEALED &&
		              !saved->target.destination.family;
		saved->phase = opened ? PROXY_TUNNEL : PROXY_SEALED;
	}
	saved->stopped = false;
	if (saved->phase == PROXY_TUNNEL)
		return;
	flow->unanswered = flow->probed = true;
	flow->handshake = must_alloc(sizeof *flow->handshake);
	flow->handshake->stream.first_seq = saved->requests.seq;
}
