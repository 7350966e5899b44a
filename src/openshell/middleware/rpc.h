/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Unary gRPC calls on a connection's HTTP/2 session. */
#pragma once

#include "openshell/middleware/client.h"
#include "openshell/middleware/message.h"
#include "openshell/middleware/token.h"

#include <protobuf-c/protobuf-c.h>

enum grpc_status {
	GRPC_UNKNOWN = 2,
	GRPC_DEADLINE_EXCEEDED = 4,
	GRPC_PERMISSION_DENIED = 7,
	GRPC_RESOURCE_EXHAUSTED = 8,
	GRPC_FAILED_PRECONDITION = 9,
	GRPC_UNIMPLEMENTED = 12,
	GRPC_INTERNAL = 13,
	GRPC_UNAVAILABLE = 14,
	GRPC_UNAUTHENTICATED = 16,
};

struct rpc {
	struct client *client;
	struct caller caller;
	struct message message;
	struct rpc **watcher; /* if set, gets NULL when the call is gone */

	/* Private. */
	enum { RPC_HEADERS, RPC_ARRIVING, RPC_SERVED, RPC_ANSWERED } stage;
	int32_t stream;
	uint64_t begun_ms;
	size_t headers_size;
	bool is_post, is_grpc, has_authorization;
	const char *token_fault;
	const struct method *method;
	struct holder holder;
	uint8_t *reply;
	struct cursor unsent;
	TAILQ_ENTRY(rpc) order;
};

/* A method ends its call with one of these two, at once or later. */
void rpc_reply(struct rpc *rpc, const ProtobufCMessage *reply);
void rpc_fail(struct rpc *rpc, enum grpc_status status, const char *why);

/* For connection.c. */
void rpcs_start(struct client *client);
void rpcs_stop(struct client *client);
bool rpcs_tick(struct client *client, uint64_t now_ms);
