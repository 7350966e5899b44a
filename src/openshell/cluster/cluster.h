/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * `egwd cluster`. Each job has threads of its own, so that none waits for another's slow peer:
 *
 *   watch.c      Kubernetes API -> views
 *   follow.c     openshell      -> the listing, and effective policies
 *   reconcile.c  all of those   -> the daemon's nodes, exemptions and sandboxes; starts steps.c
 *   steps.c      a containment  -> Kubernetes API and openshell
 *   audit.c      the audit log  -> trips
 *
 * Whatever must last is kept by the daemon, so the process may end at any moment.
 */
#pragma once

#include "base/json.h"
#include "policy/cluster.h"

#include <pthread.h>

enum view { VIEW_NODES, VIEW_LOCAL_PODS, VIEW_REMOTE_PODS, VIEW_SERVICES, VIEW_COUNT };

struct cluster {
	const struct cluster_config *config;
	char *socket;

	/* Never held during I/O. These objects' members never change, so a shallow copy is a snapshot. */
	pthread_mutex_t lock;
	json_t *views[VIEW_COUNT];          /* digests by "NAMESPACE/NAME"; NULL before the first list */
	uint64_t live_since_ms[VIEW_COUNT]; /* 0 while it is not being watched */
	json_t *secrets;                    /* "NODE/NAMESPACE/NAME" that pods have used, oldest first */
	json_t *listing;                    /* see gateway_list() */
	json_t *policies;                   /* {version, digest, base64} by sandbox id */
	json_t *jobs;                       /* by name: when its steps may next be tried */
	size_t working;
	json_t *faults;
	int changed_fd; /* wakes the reconciler */
};

/* NULL if that member is. */
json_t *cluster_snapshot(struct cluster *cluster, json_t *const *member);
/* Takes the reference. */
void cluster_publish(struct cluster *cluster, json_t **member, json_t *value);
/* For `egwd status`, and for stderr when it changes. NULL clears it. */
void cluster_fault(struct cluster *cluster, const char *part, const char *fault);

json_t *daemon_request(const char *command, const char *name);
/* Takes the request. Returns a fault for the caller to free, or NULL. `result` may be NULL. */
char *daemon_ask(struct cluster *cluster, json_t *request, json_t **result);
/* NULL if the daemon does not answer. Only the record of `name` comes with its saved policy. */
json_t *daemon_state(struct cluster *cluster, const char *name);

void sleep_ms(uint64_t ms);

void watch_start(struct cluster *cluster);
void follow_start(struct cluster *cluster);
void audit_start(struct cluster *cluster);
void reconcile_forever(struct cluster *cluster) __attribute__((noreturn));
/* Starts a thread for each job that has steps to take. */
void steps_dispatch(struct cluster *cluster, json_t *state);
