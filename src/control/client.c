/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/client.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

void request_add_policy(json_t *policies, const char *path, const struct policy_file *file) {
	size_t size = sodium_base64_ENCODED_LEN(file->size, sodium_base64_VARIANT_ORIGINAL);
	AUTO_FREE char *encoded = must_alloc(size);
	json_t *entry = append_object(policies);
	sodium_bin2base64(encoded, size, (const uint8_t *)file->text, file->size,
	                  sodium_base64_VARIANT_ORIGINAL);
	put_text(entry, "path", path);
	put_text(entry, "base64", encoded);
}

static int connect_to(const char *path) {
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
	if (strlen(path) >= sizeof address.sun_path)
		return -ENAMETOOLONG;
	text_copy(address.sun_path, sizeof address.sun_path, path);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
	if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
		return fd;
	int error = -errno;
	close(fd);
	return error;
}

int client_exchange(const char *socket_path, const json_t *request, json_t **reply) {
	AUTO_FREE char *line = json_line(request);
	int fd = connect_to(socket_path);
	if (fd < 0)
		return fd;
	/* If this is cut short, the daemon's reply says why. */
	send(fd, line, strlen(line), MSG_NOSIGNAL);
	FILE *stream = must(fdopen(fd, "r"));
	AUTO_FREE char *answer = NULL;
	size_t size = 0;
	errno = ECONNRESET;
	int error = getline(&answer, &size, stream) < 0 ? -errno : 0;
	fclose(stream);
	*reply = error ? NULL : json_loads(answer, 0, NULL);
	return error || *reply ? error : -EPROTO;
}

bool client_found_no_daemon(int error) {
	return error == -ENOENT || error == -ECONNREFUSED;
}

/* One with "more_hosts" is the rest of the last. */
static void add_entry(json_t *list, json_t *entry) {
	json_t *more = json_object_get(entry, "more_hosts");
	if (more)
		json_array_extend(json_object_get(json_array_get(list, json_array_size(list) - 1), "hosts"),
		                  more);
	else
		json_array_append(list, entry);
}

/* Asks for the pages that follow, and adds their entries to the first. */
static int gather(const char *socket_path, json_t *request, json_t **reply) {
	json_t *result = json_object_get(*reply, "result");
	while (*get_text(result, "next")) {
		AUTO_JSON json_t *more = NULL;
		put_text(request, "page", get_text(result, "next"));
		int error = client_exchange(socket_path, request, &more);
		const json_t *page = json_object_get(more, "result");
		if (!page) {
			json_decref(*reply);
			*reply = json_incref(more);
			return error;
		}
		const char *key;
		json_t *list;
		json_object_foreach(result, key, list)
			JSON_EACH(entry, json_is_array(list) ? json_object_get(page, key) : NULL)
				add_entry(list, entry);
		json_object_del(result, "next");
		put_text(result, "next", get_text(page, "next"));
	}
	return 0;
}

int client_exchange_pages(const char *socket_path, const json_t *request, json_t **reply) {
	AUTO_JSON json_t *paged = must(json_deep_copy(request));
	json_object_set_new(paged, "page", json_string(""));
	int error = client_exchange(socket_path, paged, reply);
	return error ? error : gather(socket_path, paged, reply);
}
