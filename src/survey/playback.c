/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * This stands in for the kernel. Like conntrack, it tells clients from servers and counts their bytes. Like
 * the ruleset, it shows the judge a connection only until it is admitted, and from then on only meters it.
 */
#include "survey/playback.h"

#include "control/event.h"
#include "judge/containment.h"
#include "judge/judge.h"
#include "judge/leases.h"
#include "judge/membership.h"
#include "judge/overruns.h"
#include "parse/greeting.h"
#include "parse/parse.h"
#include "survey/capture.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define CONVERSATIONS (1 << 18)
#define CLIENTS (1 << 16)
#define LAST_LOOK_MS (6 * SECOND_MS) /* long enough for a half hello to time out */

struct conversation {
	UT_hash_handle hh;
	struct tuple tuple; /* from the client */
	uint64_t bytes_out, bytes_in, packets_in;
	uint64_t unpaid; /* packets with payload that came before the name */
	uint32_t syn_seq;
	bool server_spoke, client_done, server_done, over;
};

struct stage {
	struct world world;
	struct config config;
	struct sandbox_config sandbox;
	struct conversation *conversations; /* least recently used first */
	event_listener *read;
	void *context;
	bool crowded;
};

static void tell(void *listener, const struct event *event) {
	const struct stage *stage = listener;
	AUTO_JSON json_t *out = event_json(event_of(event, (double)stage->world.now_ms / 1000));
	stage->read(out, stage->context);
}

static struct conversation *find(const struct stage *stage, const struct tuple *tuple) {
	struct conversation *conversation;
	HASH_FIND(hh, stage->conversations, tuple, sizeof *tuple, conversation);
	return conversation;
}

static void end_flow(struct stage *stage, struct flow *flow) {
	if (!flow)
		return;
	struct meter *meter = flow->meter;
	flow_close(&stage->world, flow);
	flow_free(&stage->world, flow);
	if (meter && !meter->flow_count)
		meter->leases->slot = 0;
}

static void forget(struct stage *stage, struct conversation *conversation) {
	end_flow(stage, flow_find(&stage->world, &conversation->tuple));
	HASH_DEL(stage->conversations, conversation);
	free(conversation);
}

static void pay(struct stage *stage, const struct flow *flow, uint64_t bytes) {
	if (!flow->meter || !bytes)
		return;
	const struct cost cost = { .bytes = bytes };
	struct assessment assessment = ledger_assess(&stage->world, flow->meter, cost);
	budget_act(&stage->world, flow->meter, flow->host, &assessment);
	ledger_charge(&stage->world, flow->meter, cost, stage->world.now_ms);
}

static void carry_out(struct stage *stage, const struct ruling *ruling) {
	struct flow *flow = ruling->flow;
	if (ruling->release || ruling->end)
		free(flow_take_held(flow, &(size_t){ 0 }));
	if (ruling->end) {
		end_flow(stage, flow);
	} else if (ruling->release && flow->state == FLOW_ADMITTED) {
		flow_drop_opening(flow);
		pay(stage, flow, find(stage, &flow->tuple)->unpaid);
	}
}

static void advance(struct stage *stage, uint64_t now_ms) {
	struct world *world = &stage->world;
	world->now_ms = MAX(world->now_ms, now_ms);
	for (struct flow *flow; (flow = flow_next_due(world));) {
		struct ruling ruling;
		if (!flow->opening || !flow->opening->held_count)
			continue;
		judge_waiting(world, flow, false, &ruling);
		carry_out(stage, &ruling);
	}
}

static void judge(struct stage *stage, struct tuple *from_client, const struct packet *packet,
                  bool returning) {
	const struct arrival arrival = {
		.packet = *packet, .well_formed = true, .returning = returning, .interface = ""
	};
	struct ruling ruling;
	stage->config.resolvers = &from_client->destination;
	judge_packet(&stage->world, flow_find(&stage->world, from_client), &arrival, &ruling);
	carry_out(stage, &ruling);
}

/* Whether a connection whose handshake is not in the capture can be followed from here. */
static bool reads_as_start(const struct packet *packet) {
	struct greeting greeting;
	enum greeting_result result = greeting_read(packet->payload, &greeting);
	return packet->payload_length && (result == GREETING_NAMED || result == GREETING_PARTIAL ||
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

static bool enrol(struct stage *stage, const struct address *client) {
	if (sandbox_at(&stage->world, client))
		return true;
	if (stage->sandbox.address_count >= CLIENTS) {
		stage->crowded = true;
		return false;
	}
	*APPEND(stage->sandbox.addresses, stage->sandbox.address_count) = *client;
	world_add_source(&stage->world, stage->world.sandboxes, client);
	return true;
}

static struct conversation *begin(struct stage *stage, const struct packet *packet) {
	if (!is_from_client(packet) || !enrol(stage, &packet->tuple.source))
		return NULL;
	if (HASH_COUNT(stage->conversations) >= CONVERSATIONS)
		forget(stage, stage->conversations);
	struct conversation *conversation = must_alloc(sizeof *conversation);
	*conversation = (struct conversation){ .tuple = packet->tuple, .syn_seq = packet->seq };
	HASH_ADD(hh, stage->conversations, tuple, sizeof packet->tuple, conversation);
	if (packet->tuple.protocol == IPPROTO_TCP && !packet_is_clean_syn(packet) && reads_as_start(packet))
		judge(stage, &conversation->tuple,
		      &(struct packet){ .tuple = packet->tuple, .seq = packet->seq - 1, .flags = TH_SYN },
		      false);
	return conversation;
}

static struct conversation *conversation_of(struct stage *stage, const struct packet *packet) {
	const struct tuple reversed = tuple_reversed(&packet->tuple);
	struct conversation *conversation = find(stage, &packet->tuple);
	if (!conversation)
		conversation = find(stage, &reversed);
	if (conversation && packet_is_clean_syn(packet) && packet->seq != conversation->syn_seq) {
		forget(stage, conversation);
		conversation = NULL;
	}
	if (!conversation)
		return begin(stage, packet);
	HASH_DEL(stage->conversations, conversation);
	HASH_ADD(hh, stage->conversations, tuple, sizeof reversed, conversation);
	return conversation;
}

static void hear_client(struct stage *stage, struct conversation *conversation, const struct packet *packet) {
	const struct flow *flow = flow_find(&stage->world, &conversation->tuple);
	if (flow && flow->state == FLOW_ADMITTED) {
		if (packet->payload_length)
			pay(stage, flow, packet->length);
		return;
	}
	/* Like the ruleset, which passes the end of a handshake unasked. */
	if (flow && packet->flags == TH_ACK && !packet->payload_length && !conversation->server_spoke)
		return;
	conversation->unpaid += packet->payload_length ? packet->length : 0;
	judge(stage, &conversation->tuple, packet, false);
	/* Live, a SYN loses its data, which then comes again. In a capture the server may have taken it. */
	if (packet_is_clean_syn(packet) && packet->payload_length) {
		struct packet data = *packet;
		data.seq++;
		data.flags = TH_ACK;
		judge(stage, &conversation->tuple, &data, false);
	}
}

static void count(struct stage *stage, const struct conversation *conversation) {
	struct flow *flow = flow_find(&stage->world, &conversation->tuple);
	if (flow)
		flow_count(&stage->world, flow, conversation->bytes_out, conversation->bytes_in,
		           conversation->packets_in);
}

static void take(const struct captured *captured, void *context) {
	struct stage *stage = context;
	const struct packet *packet = &captured->packet;
	const struct address *to = &packet->tuple.destination;
	advance(stage, captured->unix_ms);
	if (!to->family || address_is_for_many(to))
		return; /* the ruleset drops multicast unheard */
	if (!captured->well_formed) {
		struct ruling ruling;
		if (sandbox_at(&stage->world, &packet->tuple.source))
			judge_packet(&stage->world, NULL,
			             &(struct arrival){ .packet = *packet, .interface = "" }, &ruling);
		return;
	}
	struct conversation *conversation = conversation_of(stage, packet);
	if (!conversation || conversation->over)
		return;
	if (memcmp(&conversation->tuple, &packet->tuple, sizeof packet->tuple) == 0) {
		conversation->bytes_out += packet->length;
		conversation->client_done |= (packet->flags & TH_FIN) != 0;
		hear_client(stage, conversation, packet);
	} else {
		conversation->bytes_in += packet->length;
		conversation->packets_in++;
		conversation->server_spoke |= packet->payload_length > 0;
		conversation->server_done |= (packet->flags & TH_FIN) != 0;
		if (conversation->tuple.destination_port == DNS_PORT)
			judge(stage, &conversation->tuple, packet, true);
	}
	count(stage, conversation);
	conversation->over =
		packet->flags & TH_RST || (conversation->client_done && conversation->server_done);
	if (conversation->over)
		end_flow(stage, flow_find(&stage->world, &conversation->tuple));
}

bool playback(FILE *input, const char *path, const struct policy *policy, event_listener *read,
              void *context) {
	AUTO_FREE struct stage *stage = must_alloc(sizeof *stage);
	stage->read = read;
	stage->context = context;
	stage->config =
		(struct config){ .audit = true, .resolver_count = 1, .flows_per_sandbox = UINT32_MAX };
	stage->sandbox = (struct sandbox_config){ .name = "capture", .policy = policy, .audit = true };
	world_init(&stage->world, tell, stage);
	stage->world.parser = parser_in_process;
	world_configure(&stage->world, &stage->config);
	world_attach(&stage->world, &stage->sandbox);

	bool whole = capture_read(input, path, take, stage);
	if (stage->world.sandboxes->held_packets)
		advance(stage, stage->world.now_ms + LAST_LOOK_MS);
	HASH_EACH(conversation, stage->conversations)
		forget(stage, conversation);
	if (stage->crowded)
		fail("%s: warning: only the first %d clients were followed", path, CLIENTS);
	world_free(&stage->world);
	free(stage->sandbox.addresses);
	return whole;
}
