/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "docker/engine.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define CALL_SECONDS 20L
#define BAD_REQUEST 400
#define RECONNECT_MS 250
#define EVENTS                                                                                               \
	"{\"type\":[\"container\",\"network\"],"                                                             \
	"\"event\":[\"start\",\"die\",\"died\",\"unpause\",\"rename\",\"connect\",\"disconnect\"]}"

static CURL *open_request(const struct engine *engine, const char *path) {
	CURL *curl = must(curl_easy_init());
	AUTO_FREE char *url = must_format("http://localhost%s%s", engine->prefix.text, path);
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, engine->socket);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	return curl;
}

static void note_version(struct engine *engine, CURL *curl) {
	struct curl_header *header;
	if (curl_easy_header(curl, "API-Version", 0, CURLH_HEADER, -1, &header) == CURLHE_OK)
		snprintf(engine->prefix.text, sizeof engine->prefix.text, "/v%.8s", header->value);
	engine->is_podman =
		curl_easy_header(curl, "Libpod-API-Version", 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
}

static long call(struct engine *engine, bool post, const char *path, json_t **body) {
	AUTO_FREE char *text = NULL;
	size_t size = 0;
	long status = 0, cause = 0;
	FILE *out = must(open_memstream(&text, &size));
	CURL *curl = open_request(engine, path);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, out);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, CALL_SECONDS);
	if (post)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, "");
	CURLcode code = curl_easy_perform(curl);
	fclose(out);
	if (code == CURLE_OK)
		curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	if (status && !*engine->prefix.text)
		note_version(engine, curl);
	else if (!status || status == BAD_REQUEST) /* it may have been replaced by another version */
		*engine->prefix.text = '\0';
	curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &cause);
	curl_easy_cleanup(curl);
	if (status)
		snprintf(engine->error.text, sizeof engine->error.text, "HTTP status %ld", status);
	else
		text_copy(engine->error.text, sizeof engine->error.text,
		          cause ? strerror((int)cause) : curl_easy_strerror(code));
	if (body)
		*body = status / 100 == 2 ? json_loadb(text, size, JSON_ALLOW_NUL, NULL) : NULL;
	return status;
}

long engine_call(struct engine *engine, bool post, const char *path, json_t **body) {
	if (!*engine->prefix.text && !call(engine, false, "/_ping", NULL))
		return 0;
	return call(engine, post, path, body);
}

/* An event only says that it is time to look, so a lost or an unknown one does no lasting harm. */
static size_t note_news(void *bytes, size_t size, size_t count, void *engine) {
	(void)bytes;
	((struct engine *)engine)->has_news = true;
	return size * count;
}

static void open_events(struct engine *engine) {
	char *filters = must(curl_easy_escape(NULL, EVENTS, 0));
	AUTO_FREE char *path = must_format("/events?filters=%s", filters);
	curl_free(filters);
	engine->events = open_request(engine, path);
	curl_easy_setopt(engine->events, CURLOPT_WRITEFUNCTION, note_news);
	curl_easy_setopt(engine->events, CURLOPT_WRITEDATA, engine);
	/* What happened before the stream began is not in it. */
	curl_easy_setopt(engine->events, CURLOPT_HEADERFUNCTION, note_news);
	curl_easy_setopt(engine->events, CURLOPT_HEADERDATA, engine);
	engine->multi = engine->multi ?: must(curl_multi_init());
	curl_multi_add_handle(engine->multi, engine->events);
}

void engine_wait(struct engine *engine, uint64_t limit_ms) {
	int running = 0;
	uint64_t end_ms = boot_clock_ms() + limit_ms;
	if (!engine->events)
		open_events(engine);
	engine->has_news = false;
	while (curl_multi_perform(engine->multi, &running) == CURLM_OK && running) {
		uint64_t left_ms = less_or_zero(end_ms, boot_clock_ms());
		if (engine->has_news || !left_ms)
			return;
		curl_multi_poll(engine->multi, NULL, 0, (int)left_ms, NULL);
	}
	curl_multi_remove_handle(engine->multi, engine->events);
	curl_easy_cleanup(engine->events);
	engine->events = NULL;
	poll(NULL, 0, RECONNECT_MS);
}
