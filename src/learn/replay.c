/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * This stands in for the kernel. Like conntrack, it tells clients from servers and counts their bytes. Like
 * the ruleset, it shows the judge a connection only until it is admitted, and from then on only meters it.
 */
#include "learn/replay.h"

#include "control/event.h"
#include "judge/containment.h"
#include "judge/judge.h"
#include "judge/leases.h"
#include "judge/membership.h"
#include "judge/overruns.h"
#include "judge/progress.h"
#include "judge/slots.h"
#include "learn/capture.h"
#include "parse/first_payload.h"
#include "parse/parse.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define SESSIONS (1 << 18)
#define CLIENTS (1 << 16)
#define STEP_MS (10 * SECOND_MS)
#define LAST_LOOK_MS (6 * SECOND_MS) /* long enough for a half hello to time out */

struct session {
	UT_hash_handle hh;
	struct tuple tuple; /* from the client */
	uint64_t bytes_out, bytes_in, packets_in, payload_out;
	uint64_t unpaid; /* packets with payload that came before the name */
	uint32_t syn_seq;
	bool server_spoke, client_done, server_done, over;
};

struct replay {
	struct state state;
	struct config config;
	struct sandbox_config sandbox;
	struct session *sessions; /* least recently used first */
	event_listener *read;
	void *context;
	bool held;
};

static void tell(void *listener, const struct event *event) {
	const struct replay *replay = listener;
	AUTO_JSON json_t *out = event_json(event_of(event, (double)replay->state.now_ms / 1000));
	replay->read(out, replay->context);
}

static struct session *find(const struct replay *replay, const struct tuple *tuple) {
	struct session *session;
	HASH_FIND(hh, replay->sessions, tuple, sizeof *tuple, session);
	return session;
}

static void end_flow(struct replay *replay, struct flow *flow) {
	if (!flow)
		return;
	struct meter *meter = flow->meter;
	flow_close(&replay->state, flow);
	flow_free(&replay->state, flow);
	if (meter && !meter->flow_count)
		meter_drop_slot(meter);
}

static void forget(struct replay *replay, struct session *session) {
	end_flow(replay, flow_find(&replay->state, &session->tuple));
	HASH_DEL(replay->sessions, session);
	free(session);
}

static void pay(struct replay *replay, const struct flow *flow, uint64_t bytes) {
	if (!flow->meter || !bytes)
		return;
	const struct cost cost = { .bytes = bytes };
	struct assessment assessment = ledger_assess(&replay->state, flow->meter, cost);
	budget_act(&replay->state, flow->meter, flow->host, &assessment);
	ledger_charge(&replay->state, flow->meter, cost, replay->state.now_ms);
}

static void carry_out(struct replay *replay, const struct decision *decision) {
	struct flow *flow = decision->flow;
	if (decision->release || decision->end)
		free(flow_take_held(flow, &(size_t){ 0 }));
	if (decision->end) {
		end_flow(replay, flow);
	} else if (decision->release && flow->state == FLOW_ADMITTED) {
		flow_drop_handshake(flow);
		pay(replay, flow, find(replay, &flow->tuple)->unpaid);
	}
}

static void count(struct replay *replay, const struct session *session) {
	struct flow *flow = flow_find(&replay->state, &session->tuple);
	if (!flow)
		return;
	flow_count(&replay->state, flow, session->bytes_out, session->bytes_in, session->packets_in);
	progress_note(&replay->state, flow, session->payload_out);
}

static void look_at_flows(struct replay *replay, uint64_t now_ms) {
	struct state *state = &replay->state;
	state->now_ms = MAX(state->now_ms, now_ms);
	for (struct flow *flow; (flow = flow_next_due(state));) {
		struct decision decision;
		if (flow->state == FLOW_ADMITTED)
			count(replay, find(replay, &flow->tuple));
		if (!flow->handshake || !flow->handshake->held_count)
			continue;
		judge_waiting(state, flow, false, &decision);
		carry_out(replay, &decision);
	}
}

/* In steps at first, so that a burst before a long silence is told near its own time. */
static void advance(struct replay *replay, uint64_t now_ms) {
	uint64_t until_ms = MIN(now_ms, replay->state.now_ms + MINUTE_MS);
	while (replay->state.now_ms + STEP_MS < until_ms)
		look_at_flows(replay, replay->state.now_ms + STEP_MS);
	look_at_flows(replay, now_ms);
}

static void judge(struct replay *replay, struct tuple *from_client, const struct packet *packet,
                  bool returning) {
	const struct arrival arrival = {
		.packet = *packet, .well_formed = true, .returning = returning, .interface = ""
	};
	struct decision decision;
	replay->config.resolvers = &from_client->destination;
	judge_packet(&replay->state, flow_find(&replay->state, from_client), &arrival, &decision);
	carry_out(replay, &decision);
}

/* Whether a connection whose handshake is not in the capture can be followed from here. */
static bool reads_as_start(const struct packet *packet) {
	struct first_payload first_payload;
	enum first_payload_result result = first_payload_read(packet->payload, &first_payload);
	return packet->payload_length && (result == FIRST_PAYLOAD_NAMED || result == FIRST_PAYLOAD_PARTIAL ||
	                                  packet->tuple.destination_port == DNS_PORT);
}

static bool is_from_client(const struct packet *packet) {
	const struct tuple *tuple = &packet->tuple;
	struct cursor payload = packet->payload;
	uint8_t type;
	switch (tuple->protocol) {
	case IPPROTO_TCP:
		return packet_is_clean_syn(packet) || reads_as_start(packet) ||
		       (packet->payload_length && tuple->source_port > tuple->destination_port);
	case IPPROTO_UDP:
		return tuple->source_port != DNS_PORT || tuple->destination_port == DNS_PORT;
	case IPPROTO_ICMP:
		return cursor_u8(&payload, &type) && type == ICMP_ECHO;
	case IPPROTO_ICMPV6:
		return cursor_u8(&payload, &type) && type == ICMP6_ECHO_REQUEST;
	default:
		return true;
	}
}

static bool enrol(struct replay *replay, const struct address *client) {
	if (sandbox_at(&replay->state, client))
		return true;
	if (replay->sandbox.address_count >= CLIENTS) {
		replay->held = true;
		return false;
	}
	*APPEND(replay->sandbox.addresses, replay->sandbox.address_count) = *client;
	state_add_source(&replay->state, replay->state.sandboxes, client);
	return true;
}

static struct session *begin(struct replay *replay, const struct packet *packet) {
	if (!is_from_client(packet) || !enrol(replay, &packet->tuple.source))
		return NULL;
	if (HASH_COUNT(replay->sessions) >= SESSIONS)
		forget(replay, replay->sessions);
	struct session *session = must_alloc(sizeof *session);
	*session = (struct session){ .tuple = packet->tuple, .syn_seq = packet->seq };
	HASH_ADD(hh, replay->sessions, tuple, sizeof packet->tuple, session);
	if (packet->tuple.protocol == IPPROTO_TCP && !packet_is_clean_syn(packet) && reads_as_start(packet))
		judge(replay, &session->tuple,
		      &(struct packet){ .tuple = packet->tuple, .seq = packet->seq - 1, .flags = TH_SYN },
		      false);
	return session;
}

static struct session *session_of(struct replay *replay, const struct packet *packet) {
	const struct tuple reversed = tuple_reversed(&packet->tuple);
	struct session *session = find(replay, &packet->tuple);
	if (!session)
		session = find(replay, &reversed);
	if (session && packet_is_clean_syn(packet) && packet->seq != session->syn_seq) {
		forget(replay, session);
		session = NULL;
	}
	if (!session)
		return begin(replay, packet);
	HASH_DEL(replay->sessions, session);
	HASH_ADD(hh, replay->sessions, tuple, sizeof reversed, session);
	return session;
}

static void hear_client(struct replay *replay, struct session *session, const struct packet *packet) {
	const struct flow *flow = flow_find(&replay->state, &session->tuple);
	if (flow && flow->state == FLOW_ADMITTED) {
		if (packet->payload_length)
			pay(replay, flow, packet->length);
		return;
	}
	/* Like the ruleset, which passes the end of a handshake unasked. */
	if (flow && packet->flags == TH_ACK && !packet->payload_length && !session->server_spoke)
		return;
	session->unpaid += packet->payload_length ? packet->length : 0;
	judge(replay, &session->tuple, packet, false);
	/* Live, a SYN loses its data, which then comes again. In a capture the server may have taken it. */
	if (packet_is_clean_syn(packet) && packet->payload_length) {
		struct packet data = *packet;
		data.seq++;
		data.flags = TH_ACK;
		judge(replay, &session->tuple, &data, false);
	}
}

static void take(const struct captured *captured, void *context) {
	struct replay *replay = context;
	const struct packet *packet = &captured->packet;
	const struct address *to = &packet->tuple.destination;
	advance(replay, captured->unix_ms);
	if (!to->family || address_is_for_many(to))
		return; /* the ruleset drops multicast unheard */
	if (!captured->well_formed) {
		struct decision decision;
		if (sandbox_at(&replay->state, &packet->tuple.source))
			judge_packet(&replay->state, NULL,
			             &(struct arrival){ .packet = *packet, .interface = "" }, &decision);
		return;
	}
	struct session *session = session_of(replay, packet);
	if (!session || session->over)
		return;
	if (memcmp(&session->tuple, &packet->tuple, sizeof packet->tuple) == 0) {
		session->bytes_out += packet->length;
		session->payload_out += packet->payload_length;
		session->client_done |= (packet->flags & TH_FIN) != 0;
		hear_client(replay, session, packet);
	} else {
		session->bytes_in += packet->length;
		session->packets_in++;
		session->server_spoke |= packet->payload_length > 0;
		session->server_done |= (packet->flags & TH_FIN) != 0;
		if (session->tuple.destination_port == DNS_PORT)
			judge(replay, &session->tuple, packet, true);
	}
	count(replay, session);
	session->over = packet->flags & TH_RST || (session->client_done && session->server_done);
	if (session->over)
		end_flow(replay, flow_find(&replay->state, &session->tuple));
}

bool replay(FILE *input, const char *path, const struct policy *policy, event_listener *read, void *context) {
	AUTO_FREE struct replay *replay = must_alloc(sizeof *replay);
	replay->read = read;
	replay->context = context;
	replay->config =
		(struct config){ .audit = true, .resolver_count = 1, .flows_per_sandbox = UINT32_MAX };
	replay->sandbox = (struct sandbox_config){ .name = "capture", .policy = policy, .audit = true };
	state_init(&replay->state, tell, replay);
	replay->state.parser = parser_in_process;
	state_configure(&replay->state, &replay->config);
	state_attach(&replay->state, &replay->sandbox);

	bool whole = capture_read(input, path, take, replay);
	if (replay->state.sandboxes->held_packets)
		advance(replay, replay->state.now_ms + LAST_LOOK_MS);
	HASH_EACH(session, replay->sessions)
		forget(replay, session);
	if (replay->held)
		fail("%s: warning: only the first %d clients were followed", path, CLIENTS);
	state_free(&replay->state);
	free(replay->sandbox.addresses);
	return whole;
}
