/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/dns_stream.h"

bool dns_stream_is_open(const struct dns_stream *stream) {
	return stream && stream->started && !stream->over;
}

void dns_stream_clear(struct dns_stream *stream) {
	struct relay_end *ends[] = { &stream->client, &stream->resolver };
	EACH(end, ends, COUNT(ends)) {
		(*end)->first += (uint32_t)(*end)->out.size;
		(*end)->sent = (uint32_t)less_or_zero((*end)->sent, (*end)->out.size);
		buffer_clear(&(*end)->out);
	}
	buffer_clear(&stream->queries);
	buffer_clear(&stream->answer);
	buffer_clear(&stream->replies);
}

bool dns_stream_next(struct dns_stream *stream, struct reply *out) {
	struct packet segment = stream->outgoing;
	bool prompt = stream->prompt && relay_has_news(&stream->resolver);
	if (!prompt && !relay_has_news(&stream->client))
		return false;
	relay_next(&stream->client, &segment);
	if (prompt && !segment.payload_length && !(segment.flags & TH_FIN))
		relay_keepalive(&stream->client, &segment);
	else
		relay_sent(&stream->client, &segment);
	stream->prompt = false;
	reply_segment(out, &segment);
	return true;
}
