/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "notify/hook.h"

#include "base/child.h"
#include "base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define FIRST_PAUSE_MS SECOND_MS /* before a retry; each is four times the last */
#define LONGEST_PAUSE_MS (5 * MINUTE_MS)
#define POLL_US 20000

struct job {
	TAILQ_ENTRY(job) link;
	char **argv, *event;
	enum hook_rank rank;
	uint64_t limit_ms, retries, pause_ms, due_ms;
};

struct hooks {
	hook_failure *failed;
	pthread_mutex_t lock;
	pthread_cond_t idle;
	struct queue {
		TAILQ_HEAD(, job) jobs;
		size_t length;
	} queues[HOOK_RANKS];
	size_t workers;
};

static void job_end(const struct hooks *hooks, struct job *job, const char *failure) {
	if (failure)
		hooks->failed(job->argv[0], job->event, failure);
	for (char **argument = job->argv; *argument; argument++)
		free(*argument);
	free(job->argv);
	free(job->event);
	free(job);
}

/* Returns why it failed, or NULL. */
static char *job_try(const struct job *job) {
	int status = child_run((const char *const *)job->argv, job->event, STDERR_FILENO, job->limit_ms);
	if (status == -ETIMEDOUT)
		return must_format("it ran past its time limit of %s",
		                   duration_text(job->limit_ms / SECOND_MS).text);
	if (status < 0)
		return must_format("it did not start: %s", strerror(-status));
	return status ? must_format("it ended with status %d", status) : NULL;
}

/* Waits while the only jobs are retries that are not due. NULL if there are none, and the worker must end. */
static struct job *next_job(struct hooks *hooks) {
	for (;; usleep(POLL_US)) {
		struct job *found = NULL, *job;
		size_t waiting = 0;
		uint64_t now_ms = boot_clock_ms();
		pthread_mutex_lock(&hooks->lock);
		EACH(queue, hooks->queues, HOOK_RANKS) {
			waiting += queue->length;
			TAILQ_FOREACH(job, &queue->jobs, link)
				if (!found && job->due_ms <= now_ms)
					found = job;
		}
		if (found) {
			TAILQ_REMOVE(&hooks->queues[found->rank].jobs, found, link);
			hooks->queues[found->rank].length--;
		} else if (!waiting) {
			hooks->workers--;
			pthread_cond_signal(&hooks->idle);
		}
		pthread_mutex_unlock(&hooks->lock);
		if (found || !waiting)
			return found;
	}
}

static void *work(void *context);

/* Returns whether there was room. */
static bool enqueue(struct hooks *hooks, struct job *job) {
	struct queue *queue = &hooks->queues[job->rank];
	pthread_mutex_lock(&hooks->lock);
	bool fits = queue->length < HOOKS_WAITING;
	if (fits) {
		TAILQ_INSERT_TAIL(&queue->jobs, job, link);
		queue->length++;
	}
	if (fits && hooks->workers < HOOKS_AT_ONCE) {
		hooks->workers++;
		pthread_detach(thread_start(work, hooks));
	}
	pthread_mutex_unlock(&hooks->lock);
	return fits;
}

static bool retry(struct hooks *hooks, struct job *job) {
	if (!job->retries)
		return false;
	job->retries--;
	job->due_ms = boot_clock_ms() + job->pause_ms;
	job->pause_ms = MIN(4 * job->pause_ms, LONGEST_PAUSE_MS);
	return enqueue(hooks, job);
}

static void *work(void *context) {
	struct hooks *hooks = context;
	for (struct job *job; (job = next_job(hooks));) {
		AUTO_FREE char *failure = job_try(job);
		if (!failure || !retry(hooks, job))
			job_end(hooks, job, failure);
	}
	return NULL;
}

struct hooks *hooks_open(hook_failure *failed) {
	struct hooks *hooks = must_alloc(sizeof *hooks);
	*hooks = (struct hooks){ .failed = failed,
		                 .lock = PTHREAD_MUTEX_INITIALIZER,
		                 .idle = PTHREAD_COND_INITIALIZER };
	EACH(queue, hooks->queues, HOOK_RANKS)
		TAILQ_INIT(&queue->jobs);
	return hooks;
}

void hooks_run(struct hooks *hooks, const json_t *alert) {
	const json_t *command = json_object_get(alert, "command");
	size_t count = json_array_size(command);
	if (!count)
		return;
	struct job *job = must_alloc(sizeof *job);
	*job = (struct job){ .argv = must_alloc((count + 1) * sizeof *job->argv),
		             .event = must_copy(get_text(alert, "event")),
		             .rank = (enum hook_rank)MIN(get_number(alert, "rank"), HOOK_NOTICE),
		             .limit_ms = get_number(alert, "timeout_ms"),
		             .retries = get_number(alert, "retries"),
		             .pause_ms = FIRST_PAUSE_MS };
	for (size_t i = 0; i < count; i++)
		job->argv[i] = must_copy(json_string_value(json_array_get(command, i)) ?: "");
	if (!enqueue(hooks, job))
		job_end(hooks, job, "too many alerts were already waiting for it");
}

void hooks_close(struct hooks *hooks) {
	pthread_mutex_lock(&hooks->lock);
	while (hooks->workers)
		pthread_cond_wait(&hooks->idle, &hooks->lock);
	pthread_mutex_unlock(&hooks->lock);
	free(hooks);
}
