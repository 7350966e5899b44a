/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The methods of openshell.middleware.v1.SupervisorMiddleware. */
#pragma once

#include "openshell/middleware/rpc.h"

struct method {
	const char *name;
	const ProtobufCMessageDescriptor *request;
	uint32_t body_field;
	void (*serve)(struct rpc *rpc, const void *request);
};

/* NULL for a path that is not served. */
const struct method *service_method(struct cursor path);
