/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Input: steps, each an action, a route, TCP flags, two bytes of sequence number and a vector of payload.
 * The route's bits choose the source, the peer, the port and the source port. There is no kernel, so no lease
 * is ever open and nothing needs taking back.
 */
#include "judge/judge.h"
#include "base/writer.h"
#include "judge/bindings.h"
#include "judge/containment.h"
#include "judge/dns_stream.h"
#include "judge/exchanges.h"
#include "judge/membership.h"
#include "loader.h"
#include "parse/parse.h"
#include "policy/file.h"

#define FLOWS 64

enum action {
	SEND_TCP,
	SEND_UDP,
	ANSWER_TCP,
	ANSWER_UDP,
	SEND_RAW,
	WAIT,
	CLOSE,
	FORGET,
	COUNT_IN,
	RELEASE,
	ACTIONS
};

static const char config_text[] =
	"resolvers: [198.51.100.53]\n"
	"flows_per_sandbox: 64\n"
	"hosts: {www.example.com: [203.0.113.1], db.example.org: [203.0.113.1]}\n"
	"nodes: {box1: {interface: sb0, addresses: [192.0.2.2], on_trip: finding}}\n"
	"sandboxes:\n"
	"  one: {node: box1, addresses: [192.0.2.10], policy: policy.yaml}\n"
	"  watched: {node: box1, addresses: [192.0.2.11], policy: policy.yaml, mode: audit}\n";
static const char policy_text[] =
	"version: 1\n"
	"network_policies:\n"
	"  all: {endpoints: [{host: '*.example.com', ports: [80, 443]}, {host: db.example.org, port: "
	"9000}]}\n"
	"network_middlewares:\n"
	"  limit:\n"
	"    middleware: egress-watchdog\n"
	"    config: {budget: {bytes_per_minute: 2000, connections_per_minute: 8}}\n"
	"    endpoints: {include: ['*.example.com']}\n";

/* The linker puts this in the place of file_read(). */
__typeof__(file_read) read_fixed __asm__("__wrap_file_read");

bool read_fixed(const char *path, size_t most, const struct place *named_at, struct policy_file *out) {
	const char *text = named_at->path ? policy_text : config_text;
	(void)most;
	*out = take_file(&(struct cursor){ (const uint8_t *)text, strlen(text) }, path);
	return true;
}

struct step {
	uint8_t action, route, flags;
	uint16_t seq;
	struct cursor payload;
};

static struct tuple tuple_of(const struct step *step) {
	static const uint8_t sources[] = { 10, 11, 2, 99 };
	static const uint8_t peers[][4] = {
		{ 203, 0, 113, 1 }, { 198, 51, 100, 53 }, { 198, 51, 100, 1 }, { 203, 0, 113, 2 }
	};
	static const uint16_t ports[] = { 443, 53, 80, 9000 };
	bool udp = step->action == SEND_UDP || step->action == ANSWER_UDP;
	return (struct tuple){
		.source = address_from(AF_INET, (const uint8_t[]){ 192, 0, 2, sources[step->route & 3] }),
		.destination = address_from(AF_INET, peers[step->route >> 2 & 3]),
		.destination_port = ports[step->route >> 4 & 3],
		.source_port = (uint16_t)(40000 + (step->route >> 6)),
		.protocol = udp ? IPPROTO_UDP : IPPROTO_TCP,
	};
}

static void hear(void *listener, const struct event *event) {
	(void)listener;
	REQUIRE(event->refusal < REASON_COUNT && (!event->host || strlen(event->host) < HOST_SIZE));
}

static void give_held(struct flow *flow) {
	size_t count;
	free(flow_take_held(flow, &count));
}

static void carry_out(struct state *state, const struct decision *decision) {
	REQUIRE(!decision->release || !decision->end);
	if (decision->release)
		REQUIRE(decision->flow->state == FLOW_ADMITTED);
	if (decision->release || decision->end)
		give_held(decision->flow);
	if (decision->end)
		flow_refuse(state, decision->flow);
	struct reply segment;
	while (decision->relay && !decision->end && dns_stream_next(decision->flow->handshake->dns, &segment))
		REQUIRE(segment.length);
}

/* The first promise, for a packet that was accepted. */
static void require_allowed(const struct state *state, const struct packet *packet,
                            const struct decision *decision) {
	const struct sandbox *sandbox = sandbox_at(state, &packet->tuple.source);
	const struct flow *flow = flow_find(state, &packet->tuple);
	REQUIRE(sandbox && !containment_refusal(sandbox));
	if (sandbox->config->audit || !packet->payload_length)
		return;
	if (packet->flags & TH_SYN)
		REQUIRE(decision->rewrite.length && decision->rewrite.length <= 80);
	else if (packet->tuple.destination_port == 53)
		REQUIRE(address_equal(&packet->tuple.destination, state->config->resolvers) &&
		        (packet->tuple.protocol == IPPROTO_UDP || decision->rewrite.length));
	else
		REQUIRE(flow && flow->state == FLOW_ADMITTED &&
		        policy_lists(sandbox->config->policy, flow->host) &&
		        (flow->named || packet->tuple.destination_port == 9000));
}

static void deliver(struct state *state, struct cursor bytes, bool returning) {
	struct arrival arrival = { .interface = "sb0", .returning = returning };
	struct decision decision;
	arrival.well_formed = packet_parse(bytes, bytes.left, &arrival.packet);
	const struct tuple tuple = returning ? tuple_reversed(&arrival.packet.tuple) : arrival.packet.tuple;
	judge_packet(state, arrival.well_formed ? flow_find(state, &tuple) : NULL, &arrival, &decision);
	if (decision.verdict == VERDICT_ACCEPT && !returning) {
		REQUIRE(arrival.well_formed);
		require_allowed(state, &arrival.packet, &decision);
	}
	carry_out(state, &decision);
}

static void deliver_step(struct state *state, const struct step *step, bool returning) {
	static uint8_t bytes[UINT16_MAX];
	struct writer writer = { .start = bytes, .size = sizeof bytes };
	const struct tuple out = tuple_of(step), tuple = returning ? tuple_reversed(&out) : out;
	uint32_t seq = step->seq - UINT32_C(64); /* so that streams wrap */
	writer_u32(&writer, 0x45000000);
	writer_u32(&writer, 0);
	writer_u32(&writer, UINT32_C(64) << 24 | (uint32_t)tuple.protocol << 16);
	writer_bytes(&writer, (struct cursor){ tuple.source.bytes, 4 });
	writer_bytes(&writer, (struct cursor){ tuple.destination.bytes, 4 });
	writer_u16(&writer, tuple.source_port);
	writer_u16(&writer, tuple.destination_port);
	if (tuple.protocol == IPPROTO_UDP) {
		writer_u32(&writer, (uint32_t)(8 + step->payload.left) << 16);
	} else {
		writer_u32(&writer, seq);
		writer_u32(&writer, seq);
		writer_u32(&writer, UINT32_C(5) << 28 | (uint32_t)step->flags << 16);
		writer_u32(&writer, 0);
	}
	writer_bytes(&writer, step->payload);
	deliver(state, writer_written(&writer), returning);
}

static void forget(struct state *state, struct flow *flow) {
	give_held(flow);
	flow_close(state, flow);
	flow_free(state, flow);
}

static void pass_time(struct state *state, uint64_t ms) {
	struct decision decision;
	state->now_ms += ms;
	HASH_EACH(meter, state->meters) {
		ledger_saving(meter);
		ledger_saved(meter);
	}
	for (struct flow *flow; (flow = flow_next_due(state));) {
		if (flow->state == FLOW_REFUSED) {
			forget(state, flow);
			continue;
		}
		judge_mark(state, flow, flow_mark(flow));
		if (flow->handshake && flow->handshake->held_count) {
			judge_waiting(state, flow, false, &decision);
			carry_out(state, &decision);
		}
	}
	HASH_EACH(sandbox, state->sandboxes) {
		bindings_expire(state, sandbox);
		exchanges_expire(state, sandbox);
	}
}

static void take_step(struct state *state, const struct step *step) {
	const struct tuple tuple = tuple_of(step);
	struct flow *flow = flow_find(state, &tuple);
	if (step->action <= ANSWER_UDP) {
		deliver_step(state, step, step->action >= ANSWER_TCP);
	} else if (step->action == SEND_RAW) {
		deliver(state, step->payload, false);
	} else if (step->action == WAIT) {
		pass_time(state, (uint64_t)step->seq << (step->flags & 7));
	} else if (step->action == RELEASE) {
		containment_clear(state, sandbox_named(state, "one"));
	} else if (flow && step->action == CLOSE) {
		give_held(flow);
		flow_close(state, flow);
	} else if (flow && step->action == FORGET) {
		forget(state, flow);
	} else if (flow) {
		flow_count(state, flow, 0, step->seq, step->flags);
	}
}

/* What caps a sandbox's share must be what it really holds. */
static void require_balance_balance(const struct state *state) {
	HASH_EACH(sandbox, state->sandboxes) {
		size_t flows = 0, dns_flows = 0, held = 0, stream_bytes = 0;
		HASH_EACH(flow, state->flows) {
			if (flow->sandbox != sandbox)
				continue;
			bool open_dns = flow->state == FLOW_DNS && !flow->closed;
			flows++;
			dns_flows += open_dns;
			if (!flow->handshake)
				continue;
			held += flow->handshake->held_count;
			stream_bytes += flow->handshake->stream.capacity;
			const struct dns_stream *dns = flow->handshake->dns;
			size_t relayed = !dns ? 0
			                      : dns->client.out.size + dns->resolver.out.size +
			                                 dns->queries.size + dns->answer.size +
			                                 dns->replies.size;
			REQUIRE(relayed <= (open_dns ? 146 * KIB : 0));
		}
		REQUIRE(flows == sandbox->flow_count && flows <= FLOWS &&
		        dns_flows == sandbox->dns_flow_count);
		REQUIRE(held == sandbox->held_packets && held <= HELD_PER_SANDBOX);
		REQUIRE(stream_bytes == sandbox->stream_bytes);
		REQUIRE(!sandbox->barred_until_ms); /* the checks take all that the real parser says */
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	static struct config *config;
	struct cursor input = { data, size };
	struct state state;
	struct step step;
	if (!config)
		config = config_load(CONFIG_PATH, &(struct report){ .to = stderr });
	REQUIRE(config);
	state_init(&state, hear, NULL);
	state.parser = parser_in_process;
	state_configure(&state, config);
	pass_time(&state, HOUR_MS);
	while (cursor_u8(&input, &step.action) && cursor_u8(&input, &step.route) &&
	       cursor_u8(&input, &step.flags) && cursor_u16(&input, &step.seq) &&
	       cursor_take_vec16(&input, &step.payload)) {
		step.action %= ACTIONS;
		take_step(&state, &step);
		require_balance_balance(&state);
	}
	state_free(&state);
	return 0;
}
