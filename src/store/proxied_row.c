/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/proxied_row.h"

#include "judge/proxied.h"

static json_t *stream_json(const struct http_stream *stream) {
	return json_pack("{sIsIsi}", "seq", (json_int_t)stream->seq, "body",
	                 (json_int_t)MIN(stream->body, INT64_MAX), "next", stream->next);
}

static bool stream_load(const json_t *object, struct http_stream *stream) {
	uint64_t next = get_number(object, "next");
	stream->seq = (uint32_t)get_number(object, "seq");
	stream->body = get_number(object, "body");
	stream->next = (enum http_next)next;
	return json_is_object(object) && next <= HTTP_NEXT_TRAILER;
}

json_t *proxied_json(const struct flow *flow) {
	const struct proxied *proxied = flow->proxied;
	if (!proxied || flow->state != FLOW_ADMITTED)
		return json_null();
	json_t *out =
		must(json_pack("{sisisbsoso}", "phase", proxied->phase, "port",
	                       proxied->target.destination_port, "stopped", proxied->stopped, "requests",
	                       stream_json(&proxied->requests), "replies", stream_json(&proxied->replies)));
	put_address(out, "address", &proxied->target.destination);
	put_number(out, "acked", proxied->acked);
	put_number(out, "judged", unacked_end(&proxied->unacked, proxied->acked));
	put_number(out, "replies_begun", proxied->replies_begun);
	return out;
}

bool proxied_load(json_t *column, struct saved_flow *saved) {
	if (json_is_null(column))
		return true;
	struct proxied *proxied = saved->proxied = must_alloc(sizeof *proxied);
	uint64_t phase = get_number(column, "phase");
	const char *address = get_text(column, "address");
	proxied->phase = (enum proxy_phase)phase;
	proxied->target = saved->tuple;
	proxied->target.destination = (struct address){ 0 };
	proxied->target.destination_port = (uint16_t)get_number(column, "port");
	proxied->stopped = json_is_true(json_object_get(column, "stopped"));
	proxied->replies_begun = get_number(column, "replies_begun");
	proxied->acked = proxied->host_seq = proxied->saved_seq = (uint32_t)get_number(column, "acked");
	uint32_t forgotten = (uint32_t)get_number(column, "judged") - proxied->acked;
	if (forgotten)
		unacked_add(&proxied->unacked, proxied->acked, (struct cursor){ NULL, forgotten });
	return phase > PROXY_NEW && phase <= PROXY_SEALED &&
	       (!*address || address_parse(address, &proxied->target.destination)) &&
	       stream_load(json_object_get(column, "requests"), &proxied->requests) &&
	       stream_load(json_object_get(column, "replies"), &proxied->replies);
}
