/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/plan.h"

#include "policy/spelling.h"

#include <string.h>

/* In the order of undoing: a policy may need its providers, and a sandbox needs a node that takes pods. */
static const struct {
	const char *step, *undoing;
} undoings[] = {
	{ "detach_provider", "attach_provider" },
	{ "deny_all", "restore_policy" },
	{ "cordon", "uncordon" },
	{ "stop", "start" },
};

bool step_is(const json_t *step, const char *state) {
	return strcmp(get_text(step, "state"), state) == 0;
}

json_t *job_step(const json_t *job, const char *step, const char *target) {
	JSON_EACH(each, json_object_get(job, "steps"))
		if (strcmp(get_text(each, "step"), step) == 0 &&
		    strcmp(get_text(each, "target"), target) == 0)
			return each;
	return NULL;
}

json_t *job_need(json_t *job, const char *step, const char *target) {
	json_t *found = job_step(job, step, target);
	if (found)
		return found;
	found = append_object(json_object_get(job, "steps"));
	put_text(found, "step", step);
	put_text(found, "target", target);
	put_text(found, "state", "pending");
	return found;
}

/* NULL unless the step has made a change that can be undone. */
static const char *undoing_of(const json_t *step) {
	for (size_t i = 0; json_object_get(step, "begun") && i < COUNT(undoings); i++)
		if (strcmp(get_text(step, "step"), undoings[i].step) == 0)
			return undoings[i].undoing;
	return NULL;
}

static void plan_cut(json_t *job, json_t *records, const char *node) {
	const char *id;
	json_t *record;
	job_need(job, "cordon", "");
	json_object_foreach(records, id, record)
		if (strcmp(get_text(record, "host"), node) == 0)
			job_need(job, "stop", id);
}

/* What an earlier containment changed, and nobody has undone, is this one's to undo. */
static void inherit(json_t *job, const json_t *earlier) {
	JSON_EACH(step, json_object_get(earlier, "steps")) {
		const char *undoing = undoing_of(step), *target = get_text(step, "target");
		const json_t *undone = undoing ? job_step(earlier, undoing, target) : NULL;
		if (!undoing || (!get_number(earlier, "since") && !step_is(undone, "pending")))
			continue;
		json_t *again = job_need(job, get_text(step, "step"), target);
		json_object_set_new(again, "begun", json_true());
		put_text(again, "lasting", get_text(step, "lasting"));
	}
}

static json_t *plan_undoing(const json_t *earlier) {
	json_t *job = json_deep_copy(earlier);
	if (!get_number(job, "since"))
		return job;
	put_number(job, "since", 0);
	JSON_EACH(step, json_object_get(job, "steps"))
		if (step_is(step, "pending")) {
			put_text(step, "state", "skipped");
			put_text(step, "note", "lifted before this was done");
			json_object_del(step, "retry_at");
		}
	EACH(kind, undoings, COUNT(undoings))
		JSON_EACH(step, json_object_get(earlier, "steps"))
			if (undoing_of(step) == kind->undoing)
				job_need(job, kind->undoing, get_text(step, "target"));
	return job;
}

json_t *job_plan(json_t *state, const char *name) {
	json_t *records = json_object_get(state, "records");
	const json_t *earlier = json_object_get(json_object_get(records, name), "job");
	uint64_t since = get_number(json_object_get(state, "contained"), name);
	if (!since)
		return plan_undoing(earlier);
	bool same = get_number(earlier, "since") == since;
	json_t *job = must(same ? json_deep_copy(earlier)
	                        : json_pack("{sIs[]}", "since", (json_int_t)since, "steps"));
	if (json_object_get(json_object_get(state, "nodes"), name)) {
		plan_cut(job, records, name);
	} else if (!same) {
		job_need(job, "save_policy", "");
		job_need(job, "deny_all", "");
		job_need(job, "list_providers", "");
	}
	if (!same)
		inherit(job, earlier);
	return job;
}

bool job_is_finished(const json_t *job) {
	JSON_EACH(step, json_object_get(job, "steps"))
		if (step_is(step, "pending"))
			return false;
	return true;
}

bool job_awaits_undoing(const json_t *job) {
	const json_t *restoring = job_step(job, "restore_policy", "");
	return get_number(job, "since") || (step_is(restoring, "pending") && !*get_text(restoring, "note"));
}

char *policy_check_form(json_t *policy) {
	const char *key;
	json_t *section;
	if (get_number(policy, "version") != 1)
		return must_copy("the policy is not of version 1, the only form that egwd knows");
	json_object_foreach(policy, key, section)
		if (word_index(key, WORDS("version", "filesystem_policy", "landlock", "process",
		                          "network_policies", "network_middlewares")) < 0)
			return must_format("the policy has the section \"%.80s\", which egwd does not know",
			                   key);
	return NULL;
}

/* The rest cannot change while a sandbox runs, and must be repeated exactly. */
json_t *policy_denying_all(const json_t *policy) {
	json_t *denying = json_deep_copy(policy);
	json_object_set_new(denying, "network_policies", json_object());
	json_object_del(denying, "network_middlewares");
	return denying;
}

bool policy_denies_all(const json_t *policy) {
	return !json_object_size(json_object_get(policy, "network_policies"));
}
