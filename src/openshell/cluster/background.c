/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/background.h"

#include "base/thread.h"
#include "openshell/cluster/gateway.h"

#include <stdlib.h>

#define CALLS 128 /* a kubelet runs 110 pods by default; each call holds four descriptors */
#define FAULTS 1024
#define LIMIT_MS (15 * SECOND_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *running; /* by id */
static json_t *faults;  /* by "VERB ID", oldest first */

struct task {
	const struct cluster_config *config;
	const char *verb;
	char *id;
	json_t *sandbox;
};

static void lock_tables(void) {
	pthread_mutex_lock(&lock);
	if (running)
		return;
	running = must(json_object());
	faults = must(json_object());
}

static void *run(void *argument) {
	AUTO_FREE struct task *task = argument;
	AUTO_FREE char *key = must_format("%s %s", task->verb, task->id);
	const struct gateway_call call = { WORDS("sandbox", task->verb, get_text(task->sandbox, "name")),
		                           .workspace = get_text(task->sandbox, "workspace"),
		                           .limit_ms = LIMIT_MS };
	AUTO_FREE char *fault = gateway_run(task->config, call, NULL);
	lock_tables();
	json_object_del(running, task->id);
	if (json_object_size(faults) >= FAULTS)
		json_object_del(faults, json_object_iter_key(json_object_iter(faults)));
	put_text(faults, key, fault);
	pthread_mutex_unlock(&lock);
	json_decref(task->sandbox);
	free(task->id);
	return NULL;
}

char *background_call(const struct cluster_config *config, const char *verb, const char *id,
                      json_t *sandbox) {
	AUTO_FREE char *key = must_format("%s %s", verb, id);
	lock_tables();
	char *fault = json_object_get(faults, key) ? must_copy(get_text(faults, key)) : NULL;
	json_object_del(faults, key);
	if (!json_object_get(running, id) && json_object_size(running) < CALLS) {
		struct task *task = must_alloc(sizeof *task);
		*task = (struct task){ config, verb, must_copy(id), must(json_deep_copy(sandbox)) };
		json_object_set_new(running, id, json_true());
		pthread_detach(thread_start(run, task));
	}
	pthread_mutex_unlock(&lock);
	return fault;
}

json_t *background_running(void) {
	lock_tables();
	json_t *ids = must(json_copy(running));
	pthread_mutex_unlock(&lock);
	return ids;
}
