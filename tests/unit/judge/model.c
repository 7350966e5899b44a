/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The daemon's loop and its disk, and what the tests have a sandbox or an operator do. */
#include "model_kernel.h"

#include "judge/backlog.h"
#include "judge/containment.h"
#include "judge/grants.h"
#include "judge/membership.h"
#include "judge/recovery.h"
#include "parse/parse.h"
#include "store/rows.h"

#define START_MS (100 * DAY_MS)
#define PORT 9000

static const char *const hosts[HOSTS] = { "a.example", "b.example", "x.w.example", "y.w.example" };

/* The linker puts this in the place of store_put(). */
__typeof__(store_put) put_row __asm__("__wrap_store_put");
static json_t *collecting;

void put_row(struct store *store, enum table table, json_t *row) {
	AUTO_FREE char *key =
		must_format("%d/%" JSON_INTEGER_FORMAT, table, json_integer_value(json_array_get(row, 0)));
	(void)store;
	json_object_set_new(collecting, key, row);
}

static void hear(void *listener, const struct event *event) {
	(void)listener, (void)event;
}

static void finish_commit(struct model *model) {
	struct machinery *disk = model->machinery;
	json_object_update(disk->disk, disk->batch);
	json_decref(disk->batch);
	disk->batch = NULL;
	disk->disk_table = disk->batch_table;
	EACH(id, disk->saving, disk->saving_count)
		ledger_saved(meter_by_id(&model->state, *id));
	leases_saved(&model->state);
	while (leases_top_up_saved(&model->state))
		continue;
	backlog_hurry(&model->state);
}

static void begin_commit(struct model *model) {
	struct machinery *disk = model->machinery;
	struct state *state = &model->state;
	collecting = disk->batch = must(json_object());
	disk->batch_table = disk->table;
	disk->saving_count = 0;
	state->save_due = false;
	TAILQ_EACH_SAFE(record, &state->changed, link) {
		if (record->kind == RECORD_METER) {
			ledger_saving((struct meter *)record);
			*APPEND(disk->saving, disk->saving_count) = ((struct meter *)record)->id;
		}
		if (record->kind == RECORD_METER || record->kind == RECORD_SANDBOX)
			row_save(&model->saver, record);
		record_saved(state, record);
	}
}

static void commit(struct model *model) {
	if (model->machinery->batch)
		finish_commit(model);
	begin_commit(model);
	finish_commit(model);
}

static void recover(struct model *model, struct recovery recovery) {
	struct machinery *kernel = model->machinery;
	struct state *state = &model->state;
	bool witnessed = recovery.intact;
	recovery.first_packet = FIRST_PACKET;
	EACH(object, kernel->objects, witnessed ? kernel->object_count : 0)
		recovery.intact &= recovery_take_counter(state, sandbox_get(state, object->sandbox),
		                                         meter_by_id(state, object->meter), object->account,
		                                         object->counter, &recovery);
	recovery.lost_at_ms = model->now_ms;
	recovery_settle(state, &recovery);
	kernel->object_count = 0;
	kernel->broken = false;
	kernel->table++;
}

/* The operator lifts each with --keep-spent. */
static void lift_quarantines(struct model *model) {
	struct state *state = &model->state;
	HASH_EACH(sandbox, state->containment_pending ? state->sandboxes : NULL) {
		model->quarantines += sandbox->containment.active;
		containment_clear(state, sandbox);
	}
	state->containment_pending = false;
}

static void review_flows(struct model *model) {
	lift_quarantines(model);
	HASH_EACH(flow, model->state.flows) {
		assert_int_equal(judge_review(&model->state, flow, flow->host, false), REASON_NONE);
		state_of(model, flow)->meter = flow->meter ? flow->meter->id : 0;
	}
}

static struct sandbox *sandbox_of(const struct model *model, size_t channel) {
	return sandbox_named(&model->state, model->config->sandboxes[channel / HOSTS]->name);
}

static struct grant *first_grant(const struct model *model, size_t channel) {
	struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox_of(model, channel)->grants, of_sandbox)
		if (strcmp(grant->host, hosts[channel % HOSTS]) == 0)
			break;
	return grant;
}

static void end_due_grants(struct model *model) {
	for (struct grant *grant; (grant = grant_next_due(&model->state));) {
		(grant->until_ms <= model->now_ms ? grant_end : grant_spend)(&model->state, grant);
		review_flows(model);
	}
	for (size_t channel = 0; channel < CHANNELS; channel++)
		if (model->machinery->granted[channel] && !first_grant(model, channel))
			model->machinery->granted[channel] = 0;
}

/* What the daemon's loop does before it sleeps. */
static void turn(struct model *model) {
	struct state *state = &model->state;
	if (model->machinery->broken)
		recover(model, (struct recovery){ .intact = true, .touched = true, .leases_known = true });
	if (model->disk_is_quick && state->save_due)
		commit(model);
	do {
		end_due_grants(model);
		model->machinery->next_run_ms = backlog_run(state);
	} while (!state->grants_due_ms);
	leases_reopen(state, true);
	lift_quarantines(model);
}

void model_turn_disk(struct model *model) {
	(model->machinery->batch ? finish_commit : begin_commit)(model);
	turn(model);
}

static void start(struct model *model, bool intact, bool leases_known) {
	struct state *state = &model->state;
	const char *key;
	json_t *row;
	model->config = model_config(&model->machinery->settings);
	model->saver = (struct saver){ .state = state };
	state_init(state, hear, model);
	state->kernel = &model_kernel;
	state->kernel_context = model;
	state->parser = parser_in_process;
	state->now_ms = model->now_ms;
	for (enum record_kind kind = RECORD_SANDBOX; kind <= RECORD_METER; kind++)
		json_object_foreach(model->machinery->disk, key, row)
			if (*key == '0' + (int)kind)
				assert_true(row_loaders[kind](row, &model->saver));
	state_configure(state, model->config);
	recover(model, (struct recovery){ .intact = intact, .leases_known = leases_known });
	commit(model);
}

static void stop(struct model *model) {
	state_free(&model->state);
	config_free(model->config);
	json_decref(model->machinery->batch);
	model->machinery->batch = NULL;
}

struct model *model_new(const struct settings *settings) {
	struct model *model = must_alloc(sizeof *model);
	*model = (struct model){ .now_ms = START_MS, .machinery = must_alloc(sizeof *model->machinery) };
	*model->machinery = (struct machinery){ .settings = *settings,
		                                .disk = must(json_object()),
		                                .next_second_ms = START_MS,
		                                .next_run_ms = UINT64_MAX };
	start(model, false, true);
	return model;
}

void model_free(struct model **model) {
	struct machinery *machinery = (*model)->machinery;
	stop(*model);
	json_decref(machinery->disk);
	free(machinery->objects);
	free(machinery->queued);
	free(machinery->saving);
	free(machinery);
	free((*model)->log);
	free(*model);
}

static struct tuple tuple_of(const struct model *model, size_t channel, size_t stream) {
	return (struct tuple){ address_from(AF_INET,
		                            (uint8_t[]){ 192, 0, 2, (uint8_t)(10 + channel / HOSTS) }),
		               address_from(AF_INET, (uint8_t[]){ 203, 0, 113, (uint8_t)(channel % HOSTS) }),
		               model->machinery->streams[channel][stream].port, PORT, IPPROTO_TCP };
}

static struct flow *flow_of(struct model *model, size_t channel, size_t stream) {
	const struct tuple tuple = tuple_of(model, channel, stream);
	return flow_find(&model->state, &tuple);
}

/* Returns whether it was accepted. One that has a tag has left. */
static bool ask_judge(struct model *model, struct packet packet, struct sent sent) {
	struct state *state = &model->state;
	struct decision decision;
	judge_packet(state, flow_find(state, &packet.tuple),
	             &(struct arrival){ .packet = packet, .well_formed = true, .interface = "sb0" },
	             &decision);
	if (decision.verdict == VERDICT_ACCEPT && decision.tag)
		leave(model, sent, &model->machinery->objects[decision.tag - 1]);
	return decision.verdict == VERDICT_ACCEPT;
}

static bool open_stream(struct model *model, size_t channel, size_t stream) {
	struct stream_state *link = &model->machinery->streams[channel][stream];
	link->port = ++model->machinery->last_port;
	struct packet packet = { .tuple = tuple_of(model, channel, stream), .length = 40, .flags = TH_SYN };
	if (!ask_judge(model, packet, (struct sent){ channel, stream, ACCOUNT_OVERHEAD, 40, 0 }))
		return false;
	leave(model, (struct sent){ channel, stream, ACCOUNT_OVERHEAD, 52, 0 }, NULL);
	turn(model);
	packet = (struct packet){ .tuple = packet.tuple,
		                  .payload = { (const uint8_t *)"", 1 },
		                  .length = 41,
		                  .payload_length = 1,
		                  .seq = 1,
		                  .flags = TH_ACK };
	bool admitted = ask_judge(model, packet, (struct sent){ 0 });
	struct flow *flow = must(flow_of(model, channel, stream));
	if (!admitted) {
		end_flow(model, flow);
		return false;
	}
	link->meter = flow->meter->id;
	leases_offer(&model->state, flow->meter);
	return true;
}

static uint64_t left_since(const struct model *model, size_t first, size_t channel, enum account account) {
	uint64_t sum = 0;
	for (size_t i = first; i < model->log_count; i++)
		sum += model->log[i].channel == channel && (model->log[i].account == account ||
		                                            model->log[i].account == ACCOUNT_GRANTED)
		               ? model->log[i].bytes
		               : 0;
	return sum;
}

uint64_t model_send(struct model *model, size_t channel, size_t stream, enum account account,
                    uint32_t bytes) {
	struct machinery *kernel = model->machinery;
	struct stream_state *link = &kernel->streams[channel][stream];
	const struct sent sent = { channel, stream, account, bytes, 0 };
	size_t first = model->log_count;
	if ((link->meter || open_stream(model, channel, stream)) && !pass_on_lease(model, sent)) {
		const struct packet packet = { .tuple = tuple_of(model, channel, stream),
			                       .length = bytes,
			                       .seq = link->seq,
			                       .payload_length = account == ACCOUNT_OVERHEAD ? 0 : bytes };
		link->seq += packet.payload_length;
		*APPEND(kernel->queued, kernel->queued_count) = sent;
		backlog_add(&model->state, flow_of(model, channel, stream),
		            (uint32_t)kernel->queued_count - 1, &packet, false,
		            account == ACCOUNT_FLOW_CONTROL);
		turn(model);
	}
	if (model->state.save_due || model->state.containment_pending)
		turn(model);
	return left_since(model, first, channel, account);
}

uint64_t model_look_up(struct model *model, size_t channel) {
	uint8_t query[64] = { [5] = 1 };
	size_t size = 12, first = model->log_count;
	for (const char *label = hosts[channel % HOSTS]; *label; label += strspn(label, ".")) {
		size_t length = strcspn(label, ".");
		query[size] = (uint8_t)length;
		memcpy(query + size + 1, label, length);
		size += length + 1;
		label += length;
	}
	query[size + 2] = query[size + 4] = 1;
	size += 5;
	struct packet packet = { .tuple = tuple_of(model, channel, 0),
		                 .payload = { query, size },
		                 .length = (uint32_t)size + 28,
		                 .payload_length = (uint32_t)size };
	packet.tuple = (struct tuple){ packet.tuple.source, model->config->resolvers[0], 1, 53, IPPROTO_UDP };
	packet.bytes = packet.payload;
	ask_judge(model, packet, (struct sent){ channel, STREAMS, ACCOUNT_PAYLOAD, packet.length, 0 });
	uint64_t left = left_since(model, first, channel, ACCOUNT_PAYLOAD);
	turn(model);
	return left;
}

void model_close(struct model *model, size_t channel, size_t stream) {
	if (model->machinery->streams[channel][stream].meter)
		end_flow(model, flow_of(model, channel, stream));
}

bool model_is_waiting(struct model *model, size_t channel, size_t stream) {
	const struct flow *flow = flow_of(model, channel, stream);
	return flow && flow->queues && (flow->queues[0].count || flow->queues[1].count);
}

static void each_second(struct model *model) {
	struct state *state = &model->state;
	leases_begin_round(state, true);
	while (leases_tick(state))
		continue;
	if (model->disk_is_quick)
		commit(model);
}

/* A long wait is one jump, after a few seconds in which things settle. */
void model_wait(struct model *model, uint64_t ms) {
	struct machinery *clock = model->machinery;
	uint64_t end_ms = model->now_ms + ms, jump_ms = model->now_ms + 5 * SECOND_MS;
	while (model->now_ms < end_ms) {
		uint64_t next_ms = model->now_ms >= jump_ms
		                           ? end_ms
		                           : MIN(end_ms, MIN(clock->next_second_ms, clock->next_run_ms));
		model->state.now_ms = model->now_ms = MAX(next_ms, model->now_ms + 1);
		if (model->now_ms >= clock->next_second_ms) {
			clock->next_second_ms = model->now_ms + SECOND_MS;
			each_second(model);
		}
		turn(model);
	}
}

void model_reload(struct model *model, const struct settings *settings) {
	struct state *state = &model->state;
	struct config *old = model->config;
	model->machinery->settings = *settings;
	state_configure(state, model->config = model_config(settings));
	config_free(old);
	HASH_EACH(sandbox, state->sandboxes)
		leases_review(state, &sandbox, 1);
	review_flows(model);
	backlog_hurry(state);
	turn(model);
}

void model_grant(struct model *model, size_t channel, uint64_t bytes, uint64_t for_ms) {
	struct grant terms = { .until_ms = model->now_ms + for_ms,
		               .until = UINT32_MAX,
		               .by = (char *)"",
		               .reason = (char *)"",
		               .bytes = bytes };
	text_copy(terms.host, sizeof terms.host, hosts[channel % HOSTS]);
	if (grant_add(&model->state, sandbox_of(model, channel), terms))
		model->machinery->granted[channel] += bytes;
	review_flows(model);
	turn(model);
}

void model_revoke(struct model *model, size_t channel) {
	for (struct grant *grant; (grant = first_grant(model, channel));)
		grant_end(&model->state, grant);
	review_flows(model);
	commit(model);
	turn(model);
}

void model_flush(struct model *model) {
	recover(model, (struct recovery){ .touched = true, .leases_known = true });
	turn(model);
}

void model_empty_queue(struct model *model) {
	model->machinery->first_alive = model->machinery->queued_count;
}

void model_reset_counter(struct model *model, size_t which) {
	if (model->machinery->object_count)
		model->machinery->objects[which % model->machinery->object_count].counter =
			(struct reading){ 0 };
}

void model_crash(struct model *model, bool kernel_survives) {
	struct machinery *kernel = model->machinery;
	stop(model);
	for (size_t channel = 0; channel < CHANNELS; channel++)
		for (size_t stream = 0; stream < STREAMS; stream++) {
			for (enum account account = 0; !model->disk_is_quick && account < ACCOUNT_COUNT;
			     account++)
				while (pass_on_lease(model,
				                     (struct sent){ channel, stream, account, 8 * KIB, 0 }))
					continue;
			kernel->streams[channel][stream].meter = 0;
		}
	start(model, kernel_survives && kernel->disk_table == kernel->table, false);
	turn(model);
}

uint64_t model_busiest(const struct model *model, unsigned channels, unsigned accounts, uint64_t span_ms) {
	uint64_t most = 0, inside = 0;
	const struct sent *oldest = model->log;
	EACH(packet, model->log, model->log_count) {
		inside += channels >> packet->channel & accounts >> packet->account & 1 ? packet->bytes : 0;
		for (; packet->at_ms - oldest->at_ms >= span_ms; oldest++)
			inside -= channels >> oldest->channel & accounts >> oldest->account & 1
			                  ? oldest->bytes
			                  : 0;
		most = MAX(most, inside);
	}
	return most;
}
