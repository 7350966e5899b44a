/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Takes a job's steps. Each is safe to repeat, and a thread makes one pass over those that are pending. */
#include "base/thread.h"
#include "openshell/cluster/api.h"
#include "openshell/cluster/background.h"
#include "openshell/cluster/cluster.h"
#include "openshell/cluster/digest.h"
#include "openshell/cluster/gateway.h"
#include "openshell/cluster/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WORKERS 8 /* for sandboxes; a node never waits for one */
#define RETRY_MS (2 * SECOND_MS)
#define NEVER INT64_MAX
#define PATCH_SECONDS 15
#define LONGEST_RETRY_SECONDS UINT64_C(60)
#define HTTP_NOT_FOUND 404

struct work {
	struct cluster *cluster;
	char *name;
	json_t *job, *step;
	json_t *saved;   /* the live policy, from before the deny-all */
	json_t *listing; /* read when a step first needs it */
	int listings;
	char *listing_fault;
	json_t *busy;    /* background_running(), from just before the listing */
	json_t *sandbox; /* the step's, in the listing */
	bool waiting;    /* whether the step's fault is only that it is too early */
};

/* A step returns a fault, to be tried again, or NULL. */
typedef char *step_fn(struct work *work);

static json_t *note_of(const struct work *work) {
	json_t *request = daemon_request("cluster_note", work->name);
	json_object_set(put_object(request, "set"), "job", work->job);
	return request;
}

/* The daemon refuses this if the containment has changed meanwhile. */
static char *begin(struct work *work, const char *lasting) {
	AUTO_JSON json_t *before = must(json_copy(work->step));
	json_object_set_new(work->step, "begun", json_true());
	put_text(work->step, "lasting", lasting);
	json_t *request = note_of(work);
	put_number(request, "if_since", get_number(work->job, "since"));
	char *fault = daemon_ask(work->cluster, request, NULL);
	if (fault) {
		json_object_clear(work->step);
		json_object_update(work->step, before);
	}
	return fault;
}

static char *skip(struct work *work, const char *why) {
	put_text(work->step, "state", "skipped");
	put_text(work->step, "note", why);
	return NULL;
}

/* Takes the text. */
static char *waits(struct work *work, char *why) {
	work->waiting = true;
	return why;
}

static const char *sandbox_name(const struct work *work) {
	return get_text(work->sandbox, "name");
}

static bool has_phase(const struct work *work, const char *phase) {
	return strcasecmp(get_text(work->sandbox, "phase"), phase) == 0;
}

static struct gateway_call call_of(const struct work *work, const char *const *arguments) {
	return (struct gateway_call){ arguments, .workspace = get_text(work->sandbox, "workspace") };
}

/* The latest revision, which the supervisor may not have loaded. `version` may be NULL. */
static char *read_live_policy(struct work *work, json_t **policy, uint64_t *version) {
	AUTO_JSON json_t *output = NULL;
	char *fault = gateway_read(
		work->cluster->config,
		call_of(work, WORDS("policy", "get", sandbox_name(work), "--base", "--output", "json")),
		&output);
	if (fault)
		return fault;
	if (strcasecmp(get_text(output, "policy_source"), "global") == 0)
		return must_copy("a global policy is in force, and OpenShell allows no other");
	if (!json_is_object(json_object_get(output, "policy")))
		return must_copy("openshell policy get: its output has no \"policy\"");
	*policy = json_incref(json_object_get(output, "policy"));
	if (version)
		*version = get_number(output, "version");
	return policy_check_form(*policy);
}

/* Gives the latest revision afterwards, which may be someone else's. */
static char *set_policy(struct work *work, const json_t *policy, json_t **live, uint64_t *version) {
	AUTO_FREE char *text = must(json_dumps(policy, JSON_INDENT(2)));
	const char *const *arguments = WORDS("policy", "set", sandbox_name(work), "--policy", "/dev/stdin");
	struct gateway_call call = call_of(work, arguments);
	call.input = text;
	char *fault = begin(work, NULL);
	if (!fault)
		fault = gateway_run(work->cluster->config, call, NULL);
	json_decref(*live);
	*live = NULL;
	return fault ? fault : read_live_policy(work, live, version);
}

static bool has_ended(const struct work *work) {
	return has_phase(work, "Completed") || has_phase(work, "Error") || has_phase(work, "Deleting");
}

/* `policy set --wait` would not do: it succeeds at once for the same text again, loaded or not. */
static char *confirm_loaded(struct work *work, uint64_t version) {
	/* It has no supervisor, and the next one begins with the latest revision. */
	if (has_ended(work) || has_phase(work, "Stopping") || has_phase(work, "Stopped"))
		return NULL;
	AUTO_FREE char *number = must_format("%" PRIu64, version);
	AUTO_JSON json_t *revision = NULL;
	char *fault = gateway_read(work->cluster->config,
	                           call_of(work, WORDS("policy", "get", sandbox_name(work), "--rev", number,
	                                               "--output", "json")),
	                           &revision);
	if (fault || strcmp(get_text(revision, "status"), "loaded") == 0)
		return fault;
	if (strcmp(get_text(revision, "status"), "failed") == 0)
		return must_format("revision %s failed to load: %.1000s", number,
		                   get_text(revision, "load_error"));
	return waits(work, must_format("waits for the supervisor to load revision %s", number));
}

static char *save_policy(struct work *work) {
	AUTO_JSON json_t *live = NULL;
	char *fault = read_live_policy(work, &live, NULL);
	if (fault)
		return fault;
	bool ours = policy_denies_all(live) && json_object_get(job_step(work->job, "deny_all", ""), "begun");
	if (!ours || !work->saved) {
		json_decref(work->saved);
		work->saved = json_incref(live);
	}
	json_t *request = note_of(work), *evidence = put_object(request, "evidence");
	json_object_set(json_object_get(request, "set"), "policy", work->saved);
	json_object_set(evidence, "policy", work->saved);
	put_number(evidence, "since", get_number(work->job, "since"));
	return daemon_ask(work->cluster, request, NULL);
}

static char *deny_all(struct work *work) {
	if (!step_is(job_step(work->job, "save_policy", ""), "done"))
		return waits(work, must_copy("waits for save_policy"));
	AUTO_JSON json_t *live = NULL;
	uint64_t version = 0;
	char *fault = read_live_policy(work, &live, &version);
	if (!fault && !(policy_denies_all(live) && json_object_get(work->step, "begun"))) {
		AUTO_JSON json_t *denying = policy_denying_all(live);
		fault = set_policy(work, denying, &live, &version);
	}
	if (fault)
		return fault;
	return policy_denies_all(live) ? confirm_loaded(work, version)
	                               : must_copy("another policy was set meanwhile");
}

static char *restore_policy(struct work *work) {
	AUTO_JSON json_t *live = NULL;
	uint64_t version = 0;
	char *fault = read_live_policy(work, &live, &version);
	if (!fault && work->saved && policy_denies_all(live) && !json_equal(live, work->saved))
		fault = set_policy(work, work->saved, &live, &version);
	if (fault)
		return fault;
	return json_equal(live, work->saved) ? confirm_loaded(work, version)
	                                     : skip(work, "someone has set another policy, which stays");
}

static char *list_providers(struct work *work) {
	AUTO_JSON json_t *output = NULL;
	char *fault = gateway_read(
		work->cluster->config,
		call_of(work, WORDS("sandbox", "provider", "list", sandbox_name(work), "--output", "json")),
		&output);
	if (fault)
		return fault;
	json_t *providers = json_is_array(output) ? output : json_object_get(output, "providers");
	if (!json_is_array(providers))
		return must_copy("openshell sandbox provider list: its output has no \"providers\"");
	JSON_EACH(provider, providers)
		if (is_plain_name(get_text(provider, "name"), HOST_SIZE))
			job_need(work->job, "detach_provider", get_text(provider, "name"));
		else if (!fault)
			fault = must_copy(
				"a provider's name cannot be passed to openshell; detach it by hand");
	return fault;
}

static char *change_provider(struct work *work, const char *verb) {
	char *fault = begin(work, NULL);
	return fault ? fault
	             : gateway_run(work->cluster->config,
	                           call_of(work, WORDS("sandbox", "provider", verb, sandbox_name(work),
	                                               get_text(work->step, "target"))),
	                           NULL);
}

static char *detach_provider(struct work *work) {
	return change_provider(work, "detach");
}

static char *attach_provider(struct work *work) {
	const char *provider = get_text(work->step, "target");
	AUTO_FREE char *fault = change_provider(work, "attach");
	if (fault)
		return must_format(
			"%s; to do it by hand: openshell sandbox provider attach %s %s --workspace %s", fault,
			sandbox_name(work), provider, get_text(work->sandbox, "workspace"));
	/* A job that an earlier version of egwd saved says that the provider stays detached. */
	json_object_del(job_step(work->job, "detach_provider", provider), "lasting");
	return NULL;
}

static char *patch_node(struct work *work, const char *patch) {
	AUTO_FREE char *path = must_format("/api/v1/nodes/%s", work->name);
	struct api_call call = { path, patch, .seconds = PATCH_SECONDS };
	char *fault = api_perform(work->cluster->config, &call);
	if (call.status != HTTP_NOT_FOUND)
		return fault;
	free(fault);
	return skip(work, "Kubernetes has no such node");
}

static char *cordon(struct work *work) {
	AUTO_JSON json_t *nodes = cluster_snapshot(work->cluster, &work->cluster->views[VIEW_NODES]);
	AUTO_FREE char *key = must_format("/%s", work->name);
	if (!nodes)
		return must_copy("the API server has yet to list its nodes");
	/* One that was cordoned already stays so after the restore. */
	char *fault = json_object_get(json_object_get(nodes, key), "cordoned") ? NULL : begin(work, NULL);
	return fault ? fault : patch_node(work, "{\"spec\":{\"unschedulable\":true}}");
}

static char *uncordon(struct work *work) {
	char *fault = begin(work, NULL);
	return fault ? fault : patch_node(work, "{\"spec\":{\"unschedulable\":null}}");
}

static char *wait_in_phase(struct work *work) {
	return waits(work, must_format("waits while it is %.40s", get_text(work->sandbox, "phase")));
}

static bool is_busy(const struct work *work) {
	return json_object_get(work->busy, get_text(work->step, "target"));
}

static char *change_phase(struct work *work, const char *verb, const char *lasting) {
	if (is_busy(work))
		return wait_in_phase(work);
	char *fault = begin(work, lasting);
	if (!fault)
		fault = background_call(work->cluster->config, verb, get_text(work->step, "target"),
		                        work->sandbox);
	return fault ? fault : wait_in_phase(work);
}

/*
 * Only a sandbox that was Ready is begun, and so started again. OpenShell would also agree to stop one whose
 * command has ended, but to start that one is to run the command a second time.
 */
static char *stop(struct work *work) {
	if (has_phase(work, "Ready")) {
		AUTO_FREE char *lasting = must_format(
			"the processes of sandbox %s are lost; its files are kept", sandbox_name(work));
		return change_phase(work, "stop", lasting);
	}
	if (has_ended(work)) {
		AUTO_FREE char *why = must_format("it was not running: its phase is %.40s",
		                                  get_text(work->sandbox, "phase"));
		json_object_del(work->step, "begun");
		json_object_del(work->step, "lasting");
		return skip(work, why);
	}
	if (is_busy(work) && has_phase(work, "Stopped")) /* the call may be a start that has yet to arrive */
		return wait_in_phase(work);
	if (has_phase(work, "Stopping") || has_phase(work, "Stopped"))
		return json_object_get(work->step, "begun") ? NULL : skip(work, "it was not running");
	return wait_in_phase(work);
}

static char *start(struct work *work) {
	if (has_phase(work, "Stopped"))
		return change_phase(work, "start", NULL);
	if (has_phase(work, "Completed") && json_object_get(work->step, "begun"))
		return NULL;
	if (has_ended(work)) {
		AUTO_FREE char *why = must_format("its phase is %.40s; see `openshell sandbox get %s`",
		                                  get_text(work->sandbox, "phase"), sandbox_name(work));
		return skip(work, why);
	}
	/* While it is busy, the call may be a stop that has yet to arrive. */
	return has_phase(work, "Ready") && !is_busy(work) ? NULL : wait_in_phase(work);
}

/* A paged list can miss a sandbox, so a second one is added to the first. */
static void read_listing(struct work *work) {
	AUTO_JSON json_t *listing = NULL;
	if (!work->listings++) {
		work->busy = background_running();
		work->listing = must(json_object());
	}
	work->listing_fault = gateway_list(work->cluster->config, &listing);
	json_object_update_missing(work->listing, listing);
}

/* Commands go by name, and a name can be used again, so each pass looks the id up afresh. */
static char *on_sandbox(struct work *work, const char *id, step_fn *take) {
	while (!json_object_get(work->listing, id) && !work->listing_fault && work->listings < 2)
		read_listing(work);
	work->sandbox = json_object_get(work->listing, id);
	if (work->sandbox)
		return take(work);
	return work->listing_fault ? must_copy(work->listing_fault)
	                           : skip(work, "OpenShell has no such sandbox");
}

static char *take_step(struct work *work) {
	static const struct {
		const char *name;
		step_fn *take;
		enum { ON_NODE, ON_SANDBOX, ON_TARGET } subject;
	} kinds[] = {
		{ "save_policy", save_policy, ON_SANDBOX },
		{ "deny_all", deny_all, ON_SANDBOX },
		{ "list_providers", list_providers, ON_SANDBOX },
		{ "detach_provider", detach_provider, ON_SANDBOX },
		{ "attach_provider", attach_provider, ON_SANDBOX },
		{ "restore_policy", restore_policy, ON_SANDBOX },
		{ "cordon", cordon, ON_NODE },
		{ "uncordon", uncordon, ON_NODE },
		{ "stop", stop, ON_TARGET },
		{ "start", start, ON_TARGET },
	};
	EACH(kind, kinds, COUNT(kinds)) {
		if (strcmp(kind->name, get_text(work->step, "step")) != 0)
			continue;
		if (kind->subject == ON_NODE)
			return kind->take(work);
		return on_sandbox(work,
		                  kind->subject == ON_TARGET ? get_text(work->step, "target") : work->name,
		                  kind->take);
	}
	return skip(work, "this version of egwd does not know that step");
}

static bool save(struct work *work) {
	AUTO_FREE char *fault = daemon_ask(work->cluster, note_of(work), NULL);
	return !fault;
}

static bool is_due(const json_t *step) {
	uint64_t now = (uint64_t)unix_time(), retry_at = get_number(step, "retry_at");
	return step_is(step, "pending") && (retry_at <= now || retry_at > now + LONGEST_RETRY_SECONDS);
}

/* A stop never backs off: OpenShell refuses it once the sandbox of a cut node has left Ready. */
static void back_off(json_t *step) {
	uint64_t failures = get_number(step, "failures") + 1;
	put_number(step, "failures", failures);
	if (strcmp(get_text(step, "step"), "stop") != 0)
		put_number(step, "retry_at",
		           (uint64_t)unix_time() + MIN(failures * failures, LONGEST_RETRY_SECONDS));
}

static void note_outcome(struct work *work, const char *fault) {
	if (fault) {
		put_text(work->step, "note", fault);
		if (!work->waiting)
			back_off(work->step);
		return;
	}
	if (step_is(work->step, "pending")) {
		put_text(work->step, "state", "done");
		json_object_del(work->step, "note");
	}
	json_object_del(work->step, "failures");
	/* This may be what the others lacked. */
	JSON_EACH(other, json_object_get(work->job, "steps"))
		json_object_del(other, "retry_at");
}

static void take_steps(struct work *work) {
	JSON_EACH(step, json_object_get(work->job, "steps")) {
		if (!is_due(step))
			continue;
		AUTO_JSON json_t *before = must(json_copy(step));
		work->step = step;
		work->waiting = false;
		AUTO_FREE char *fault = take_step(work);
		note_outcome(work, fault);
		if (!json_equal(step, before) && !save(work))
			return;
	}
}

static void *run(void *argument) {
	AUTO_FREE struct work *work = argument;
	struct cluster *cluster = work->cluster;
	AUTO_JSON json_t *state = daemon_state(cluster, work->name);
	const json_t *record = json_object_get(json_object_get(state, "records"), work->name);
	work->job = job_plan(state, work->name);
	work->saved = json_incref(json_object_get(record, "policy"));
	if (work->job && (json_equal(work->job, json_object_get(record, "job")) || save(work)))
		take_steps(work);
	pthread_mutex_lock(&cluster->lock);
	if (work->job && job_is_finished(work->job))
		json_object_del(cluster->jobs, work->name);
	else
		put_number(cluster->jobs, work->name, boot_clock_ms() + RETRY_MS);
	cluster->working--;
	pthread_mutex_unlock(&cluster->lock);
	json_decref(work->job);
	json_decref(work->saved);
	json_decref(work->listing);
	json_decref(work->busy);
	free(work->listing_fault);
	free(work->name);
	return NULL;
}

static void dispatch(struct cluster *cluster, json_t *state, const char *name) {
	const json_t *record = json_object_get(json_object_get(state, "records"), name);
	bool node = json_object_get(json_object_get(state, "nodes"), name);
	AUTO_JSON json_t *job = job_plan(state, name);
	if (!job || (job_is_finished(job) && json_equal(job, json_object_get(record, "job"))))
		return;
	pthread_mutex_lock(&cluster->lock);
	bool ours = record || node || json_object_get(cluster->listing, name);
	bool due = ours && get_number(cluster->jobs, name) <= boot_clock_ms() &&
	           (node || cluster->working < WORKERS);
	if (due) {
		put_number(cluster->jobs, name, NEVER);
		cluster->working++;
	}
	pthread_mutex_unlock(&cluster->lock);
	if (!due)
		return;
	struct work *work = must_alloc(sizeof *work);
	*work = (struct work){ .cluster = cluster, .name = must_copy(name) };
	pthread_detach(thread_start(run, work));
}

void steps_dispatch(struct cluster *cluster, json_t *state) {
	AUTO_JSON json_t *names = must(json_copy(json_object_get(state, "contained")));
	const char *name;
	json_t *value;
	json_object_update(names, json_object_get(state, "records"));
	json_object_foreach(names, name, value)
		dispatch(cluster, state, name);
}
