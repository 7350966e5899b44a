/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/rpc.h"

#include "openshell/middleware/service.h"

#include <stdlib.h>

#define STREAMS 128
#define HEADERS_SIZE (16 * KIB)
#define HEADER_OVERHEAD 32 /* as HTTP/2 counts a header */
/* Flow control never holds a body up. That costs no memory, since bodies are not kept. */
#define STREAM_WINDOW (4 * MESSAGE_BODY_SIZE)
#define CLIENT_WINDOW (1 << 30)
#define RPC_MS (10 * SECOND_MS)
#define UNVERIFIED_TRIES 64
#define PREFIX_SIZE 5

static nghttp2_nv header(const char *name, const char *value) {
	return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0 };
}

static void answer(struct rpc *rpc, const nghttp2_nv *headers, size_t count,
                   const nghttp2_data_provider *body) {
	rpc->stage = RPC_ANSWERED;
	pool_leave(&rpc->holder);
	message_release(&rpc->message);
	nghttp2_submit_response(rpc->client->session, rpc->stream, headers, count, body);
	client_wake(rpc->client);
}

static void percent_encode(char *to, size_t size, const char *text) {
	for (const char *last = to + size - sizeof "%00"; *text && to <= last; text++) {
		if (*text >= ' ' && *text <= '~' && *text != '%')
			*to++ = *text;
		else
			to += snprintf(to, sizeof "%00", "%%%02X", (unsigned char)*text);
	}
	*to = '\0';
}

void rpc_fail(struct rpc *rpc, enum grpc_status status, const char *why) {
	char number[4], text[512];
	snprintf(number, sizeof number, "%d", status);
	percent_encode(text, sizeof text, why);
	/* A client that does not speak gRPC would take 200 for success. */
	const nghttp2_nv headers[] = { header(":status", rpc->is_post && rpc->is_grpc ? "200" : "415"),
		                       header("content-type", "application/grpc"),
		                       header("grpc-status", number), header("grpc-message", text) };
	answer(rpc, headers, COUNT(headers), NULL);
}

static ssize_t read_reply(nghttp2_session *session, int32_t stream, uint8_t *to, size_t room, uint32_t *flags,
                          nghttp2_data_source *source, void *data) {
	(void)data;
	struct rpc *rpc = source->ptr;
	struct cursor part = cursor_take_up_to(&rpc->unsent, room);
	memcpy(to, part.at, part.left);
	if (!rpc->unsent.left) {
		const nghttp2_nv trailer = header("grpc-status", "0");
		*flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
		nghttp2_submit_trailer(session, stream, &trailer, 1);
	}
	return (ssize_t)part.left;
}

void rpc_reply(struct rpc *rpc, const ProtobufCMessage *reply) {
	size_t size = protobuf_c_message_get_packed_size(reply);
	rpc->reply = must_alloc(PREFIX_SIZE + size);
	for (size_t i = 0; i < 4; i++)
		rpc->reply[PREFIX_SIZE - 1 - i] = (uint8_t)(size >> (8 * i));
	protobuf_c_message_pack(reply, rpc->reply + PREFIX_SIZE);
	rpc->unsent = (struct cursor){ rpc->reply, PREFIX_SIZE + size };
	const nghttp2_nv headers[] = { header(":status", "200"), header("content-type", "application/grpc") };
	answer(rpc, headers, COUNT(headers),
	       &(nghttp2_data_provider){ .source.ptr = rpc, .read_callback = read_reply });
}

static void rpc_free(struct rpc *rpc) {
	if (rpc->watcher)
		*rpc->watcher = NULL;
	TAILQ_REMOVE(&rpc->client->rpcs, rpc, order);
	pool_leave(&rpc->holder);
	message_release(&rpc->message);
	free(rpc->reply);
	free(rpc);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data) {
	struct client *client = data;
	if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	/* Each try at a token costs a signature check. */
	if (client_is_unverified(client) && ++client->tries > UNVERIFIED_TRIES)
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	struct rpc *rpc = must_alloc(sizeof *rpc);
	*rpc = (struct rpc){ .client = client,
		             .stream = frame->hd.stream_id,
		             .begun_ms = boot_clock_ms(),
		             .token_fault = "the call has no token",
		             .holder.item = rpc };
	TAILQ_INSERT_TAIL(&client->rpcs, rpc, order);
	return nghttp2_session_set_stream_user_data(session, rpc->stream, rpc);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name_at,
                     size_t name_size, const uint8_t *value_at, size_t value_size, uint8_t flags,
                     void *data) {
	(void)flags;
	const struct client *client = data;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
	struct cursor name = { name_at, name_size }, value = { value_at, value_size };
	if (!rpc)
		return 0;
	rpc->headers_size += name.left + value.left + HEADER_OVERHEAD;
	if (rpc->headers_size > HEADERS_SIZE)
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	if (rpc->stage != RPC_HEADERS)
		return 0;
	if (cursor_is_text(name, ":method")) {
		rpc->is_post = cursor_is_text(value, "POST");
	} else if (cursor_is_text(name, ":path")) {
		rpc->method = service_method(value);
	} else if (cursor_is_text(name, "content-type")) {
		rpc->is_grpc = cursor_skip_text(&value, "application/grpc");
	} else if (cursor_is_text(name, "authorization")) {
		rpc->token_fault = rpc->has_authorization ? "the call has more than one token"
		                                          : token_check(client->server->verifier, value,
		                                                        unix_time(), &rpc->caller);
		rpc->has_authorization = true;
	}
	return 0;
}

static void make_room(struct pool *arrivals) {
	for (struct rpc *rpc; (rpc = pool_excess(arrivals));)
		rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "too many calls are arriving at once");
}

static void on_headers_end(struct rpc *rpc) {
	struct pool *arrivals = &rpc->client->server->arrivals;
	if (rpc->token_fault) {
		rpc_fail(rpc, GRPC_UNAUTHENTICATED, rpc->token_fault);
		return;
	}
	client_admit(rpc->client, rpc->caller.sandbox_id);
	if (!rpc->is_post || !rpc->is_grpc || !rpc->method) {
		rpc_fail(rpc, GRPC_UNIMPLEMENTED, "no such method");
		return;
	}
	rpc->stage = RPC_ARRIVING;
	rpc->message.body_field = rpc->method->body_field;
	pool_join(arrivals, &rpc->holder, rpc->caller.sandbox_id, sizeof *rpc);
	make_room(arrivals);
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *at, size_t size,
                   void *data) {
	(void)flags, (void)data;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, stream);
	if (!rpc || rpc->stage != RPC_ARRIVING)
		return 0;
	switch (message_feed(&rpc->message, (struct cursor){ at, size })) {
	case MESSAGE_MALFORMED:
		rpc_fail(rpc, GRPC_INTERNAL, "the request is not one protobuf message");
		break;
	case MESSAGE_COMPRESSED:
		rpc_fail(rpc, GRPC_UNIMPLEMENTED, "compression is not supported");
		break;
	case MESSAGE_TOO_LARGE:
		rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "the request is too large");
		break;
	default:
		pool_reweigh(&rpc->holder, sizeof *rpc + rpc->message.capacity);
		make_room(rpc->holder.pool);
	}
	return 0;
}

static void on_request_end(struct rpc *rpc) {
	const struct message *message = &rpc->message;
	ProtobufCMessage *request = NULL;
	if (message->state == MESSAGE_WHOLE)
		request = protobuf_c_message_unpack(rpc->method->request, NULL, message->kept_size,
		                                    message->kept);
	if (!request) {
		rpc_fail(rpc, GRPC_INTERNAL, "the request is incomplete or malformed");
		return;
	}
	rpc->stage = RPC_SERVED;
	pool_leave(&rpc->holder);
	message_release(&rpc->message);
	rpc->method->serve(rpc, request);
	protobuf_c_message_free_unpacked(request, NULL);
}

static bool ends_stream(const nghttp2_frame *frame) {
	return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
	       frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data) {
	(void)data;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
	if (rpc && rpc->stage == RPC_HEADERS && frame->hd.type == NGHTTP2_HEADERS)
		on_headers_end(rpc);
	if (rpc && rpc->stage == RPC_ARRIVING && ends_stream(frame))
		on_request_end(rpc);
	return 0;
}

/* After an early answer, tells the client to stop sending. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *data) {
	(void)data;
	if (ends_stream(frame) && nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
		nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
	return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t error, void *data) {
	(void)error, (void)data;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, stream);
	if (rpc)
		rpc_free(rpc);
	return 0;
}

/* nghttp2 fails these only for want of memory. */
static void must_succeed(int error) {
	must(error ? NULL : &error);
}

void rpcs_start(struct client *client) {
	static const nghttp2_settings_entry settings[] = {
		{ NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS },
		{ NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW },
		{ NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEADERS_SIZE },
	};
	nghttp2_session_callbacks *callbacks;
	nghttp2_option *options;
	must_succeed(nghttp2_session_callbacks_new(&callbacks));
	must_succeed(nghttp2_option_new(&options));
	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
	nghttp2_option_set_no_closed_streams(options, true);
	must_succeed(nghttp2_session_server_new2(&client->session, callbacks, client, options));
	nghttp2_session_callbacks_del(callbacks);
	nghttp2_option_del(options);
	must_succeed(nghttp2_submit_settings(client->session, NGHTTP2_FLAG_NONE, settings, COUNT(settings)));
	must_succeed(
		nghttp2_session_set_local_window_size(client->session, NGHTTP2_FLAG_NONE, 0, CLIENT_WINDOW));
}

void rpcs_stop(struct client *client) {
	nghttp2_session_del(client->session);
	for (struct rpc *rpc = TAILQ_FIRST(&client->rpcs), *next; rpc; rpc = next) {
		next = TAILQ_NEXT(rpc, order);
		rpc_free(rpc);
	}
}

bool rpcs_tick(struct client *client, uint64_t now_ms) {
	struct rpc *rpc;
	TAILQ_FOREACH(rpc, &client->rpcs, order) {
		if (now_ms < rpc->begun_ms + RPC_MS)
			break;
		/* A peer that stops inside its headers, or takes no answer, cannot be told anything. */
		if (rpc->stage == RPC_HEADERS || now_ms >= rpc->begun_ms + 2 * RPC_MS)
			return false;
		if (rpc->stage == RPC_ARRIVING)
			rpc_fail(rpc, GRPC_DEADLINE_EXCEEDED, "the request took too long to arrive");
	}
	return true;
}
