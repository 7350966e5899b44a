/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "share/record.h"

#include "control/pool_json.h"

#define RECORD_FORMAT 1

json_t *record_json(const struct peer *peer) {
	json_t *out = pool_part_json(&peer->part);
	put_number(out, "format", RECORD_FORMAT);
	put_text(out, "id", peer->id.text);
	put_text(out, "name", peer->name.text);
	put_text(out, "writer", peer->writer.text);
	put_number(out, "sequence", peer->sequence);
	put_number(out, "epoch", peer->epoch);
	if (peer->gone)
		json_object_set_new(out, "gone", json_true());
	return out;
}

bool record_from(const json_t *in, struct peer *out) {
	*out = (struct peer){ .sequence = MIN(get_number(in, "sequence"), LIMIT_MAX),
		              .epoch = MIN(get_number(in, "epoch"), LIMIT_MAX),
		              .gone = json_is_true(json_object_get(in, "gone")),
		              .part = pool_part_from(in) };
	text_copy(out->id.text, sizeof out->id.text, get_text(in, "id"));
	text_copy(out->name.text, sizeof out->name.text, get_text(in, "name"));
	text_copy(out->writer.text, sizeof out->writer.text, get_text(in, "writer"));
	return get_number(in, "format") == RECORD_FORMAT && *out->id.text;
}

char *memory_text(const struct peers *peers, uint64_t now_ms, uint64_t offset_ms) {
	AUTO_JSON json_t *memory = must(json_array());
	EACH(peer, peers->items, peers->count) {
		json_t *record = record_json(peer);
		put_number(record, "seen_ms", peer->seen_ms + offset_ms);
		if (peer_is_silent(peer, now_ms))
			json_object_set_new(record, "counts_as",
			                    limits_json(peer_part(peer, now_ms).used[MEASURE_PAYLOAD]));
		json_array_append_new(memory, record);
	}
	return json_printable(memory);
}

void memory_load(struct peers *peers, const char *text, uint64_t offset_ms) {
	AUTO_JSON json_t *memory = json_loads(text, 0, NULL);
	struct peer record;
	JSON_EACH(entry, memory)
		if (record_from(entry, &record))
			peers_take(peers, &record, 0, less_or_zero(get_number(entry, "seen_ms"), offset_ms));
}
