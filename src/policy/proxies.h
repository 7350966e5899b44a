/* SPDX-License-Identifier: GPL-2.0-or-later */
/* `proxies`, and the cluster's `upstream_proxy`: the HTTP proxies that lead to allowed hosts. */
#pragma once

#include "policy/config.h"

struct value;

struct proxy_config {
	char host[HOST_SIZE];
	struct address address; /* of family 0 if the host is a name */
	uint16_t port;
	bool for_supervisors; /* and for no other sandbox */
};

/* Reads "HOST:PORT". Returns NULL, or the remedy. */
const char *proxy_parse(const char *text, struct proxy_config *proxy);
void proxies_read(struct config *config, const struct value *list);
/* Reports an item that is not HOST:PORT, and leaves it out. */
void proxy_read(struct config *config, const struct value *item, bool for_supervisors);

static inline bool proxy_serves(const struct proxy_config *proxy, const struct sandbox_config *sandbox) {
	return !proxy->for_supervisors || sandbox->lifelines;
}

/* Whether the sandbox has a proxy of this name, which it may therefore look up. */
bool is_proxy_name(const struct config *config, const struct sandbox_config *sandbox, const char *name);
