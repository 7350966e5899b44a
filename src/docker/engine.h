/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The Docker Engine API on a Unix socket, which Podman serves too. No version of it is served by
 * every engine, and the fields that egwd reads are the same in all. So it asks for the engine's own.
 */
#pragma once

#include "base/json.h"

#include <curl/curl.h>

struct engine {
	const char *socket;
	struct words prefix; /* of paths, such as "/v1.41"; empty until it has answered */
	bool is_podman;
	struct words error;
	CURLM *multi;
	CURL *events; /* NULL while there is no such stream */
	bool has_news;
};

/* Returns the HTTP status, or 0. Unless that is 2xx, `error` says what went wrong. `body` is NULL, or starts
 * so. */
long engine_call(struct engine *engine, bool post, const char *path, json_t **body);
/* Returns once a container or a network may have changed, or after that time. */
void engine_wait(struct engine *engine, uint64_t limit_ms);
