/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/cluster.h"

#include "control/client.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define FAULT_SIZE 2200
#define STATE_TRIES 8

void sleep_ms(uint64_t ms) {
	poll(NULL, 0, (int)ms);
}

json_t *cluster_snapshot(struct cluster *cluster, json_t *const *member) {
	pthread_mutex_lock(&cluster->lock);
	json_t *copy = json_copy(*member);
	pthread_mutex_unlock(&cluster->lock);
	return copy;
}

void cluster_publish(struct cluster *cluster, json_t **member, json_t *value) {
	pthread_mutex_lock(&cluster->lock);
	json_t *old = *member;
	*member = value;
	pthread_mutex_unlock(&cluster->lock);
	json_decref(old);
	eventfd_write(cluster->changed_fd, 1);
}

void cluster_fault(struct cluster *cluster, const char *part, const char *fault) {
	char line[FAULT_SIZE];
	text_copy(line, sizeof line, fault ? fault : "");
	line[strcspn(line, "\n")] = '\0';
	AUTO_FREE char *text = printable(line);
	pthread_mutex_lock(&cluster->lock);
	bool changed = strcmp(get_text(cluster->faults, part), text) != 0;
	if (changed) {
		json_object_del(cluster->faults, part);
		put_text(cluster->faults, part, text);
	}
	pthread_mutex_unlock(&cluster->lock);
	if (changed)
		fail("%s: %s", part, *text ? text : "working again");
}

json_t *daemon_request(const char *command, const char *name) {
	json_t *request = must(json_pack("{ssss}", "command", command, "user", "egwd cluster"));
	put_text(request, "name", name);
	return request;
}

char *daemon_ask(struct cluster *cluster, json_t *request, json_t **result) {
	AUTO_JSON json_t *reply = NULL;
	int error = client_exchange(cluster->socket, request, &reply);
	json_decref(request);
	if (error)
		return must_format("%s: %s", cluster->socket, strerror(-error));
	if (get_number(reply, "status"))
		return must_copy(get_text(reply, "message"));
	if (result)
		*result = json_incref(json_object_get(reply, "result"));
	return NULL;
}

/* Joins the daemon's pages. The state is NULL after a fault, or if the daemon lost its place. */
static char *read_state(struct cluster *cluster, const char *name, json_t **out) {
	AUTO_JSON json_t *state = must(json_object());
	do {
		json_t *request = daemon_request("cluster_state", name);
		AUTO_JSON json_t *page = NULL;
		json_object_set_new(request, "faults", cluster_snapshot(cluster, &cluster->faults));
		json_object_set(request, "from", json_object_get(state, "next"));
		json_object_del(state, "next");
		char *fault = daemon_ask(cluster, request, &page);
		if (fault || json_object_get(page, "lost"))
			return fault;
		const char *key;
		json_t *part;
		json_object_foreach(page, key, part)
			if (json_object_update(json_object_get(state, key), part) < 0)
				json_object_set(state, key, part);
	} while (json_object_get(state, "next"));
	*out = json_incref(state);
	return NULL;
}

json_t *daemon_state(struct cluster *cluster, const char *name) {
	json_t *state = NULL;
	AUTO_FREE char *fault = NULL;
	for (size_t tries = 0; !state && !fault && tries < STATE_TRIES; tries++)
		fault = read_state(cluster, name, &state);
	cluster_fault(cluster, "daemon",
	              fault
	                      ?: state ? NULL
	                               : "its sandboxes change too fast to be listed");
	return state;
}
