/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/policy_files.h"

#include "control/client.h"
#include "policy/file.h"
#include "policy/names.h"

#include <string.h>

struct reading {
	const struct config *config;
	struct report *report;
	json_t *files; /* by path: {base64, owner}, or {fault} */
};

/* The daemon's own /dev/stdin is not the one that the operator meant. */
static bool has_file(const json_t *policy) {
	const char *path = get_text(policy, "path");
	return *path == '/' && !json_is_true(json_object_get(policy, "piped")) &&
	       strcmp(path, "/dev/stdin") != 0 && strncmp(path, "/dev/fd/", strlen("/dev/fd/")) != 0 &&
	       strncmp(path, "/proc/", strlen("/proc/")) != 0;
}

static json_t *fault_of(char *cause) {
	json_t *file = must(json_pack("{so}", "fault", json_text(cause)));
	free(cause);
	return file;
}

/* Its warnings were shown when it was attached, so they come only along with errors. */
static void validate(const struct policy_file *file, struct report *report) {
	struct policy *policy = policy_parse(file, 1, &(struct report){ 0 });
	policy_free(policy ?: policy_parse(file, 1, report));
}

static json_t *read_file(const char *path, struct report *report) {
	AUTO(file_release) struct policy_file file = { 0 };
	AUTO_FREE char *fault = NULL;
	struct stat status;
	if (stat(path, &status) < 0)
		return fault_of(must_format("cannot read %s: %m", path));
	if (!S_ISREG(status.st_mode))
		return fault_of(must_format("%s is not a regular file", path));
	if (!file_read(path, POLICY_FILE_SIZE,
	               &(struct place){ .report = &(struct report){ .first_error = &fault } }, &file))
		return fault_of(must_copy(fault));
	if (lstat(path, &status) < 0)
		return fault_of(must_format("cannot read %s: %m", path));
	validate(&file, report);
	AUTO_JSON json_t *list = must(json_array());
	request_add_policy(list, path, &file);
	put_number(json_array_get(list, 0), "owner", status.st_uid);
	return json_incref(json_array_get(list, 0));
}

static json_t *file_at(struct reading *reading, const char *path) {
	if (!json_object_get(reading->files, path))
		json_object_set_new_nocheck(reading->files, path, read_file(path, reading->report));
	return json_object_get(reading->files, path);
}

/* Brings one of `policies` up to date. Returns NULL, or why it could not. */
static char *refresh(struct reading *reading, json_t *policy) {
	bool named = json_is_true(json_object_get(policy, "named"));
	AUTO_FREE char *path = named ? policy_find(reading->config, get_text(policy, "name"))
	                             : must_copy(get_text(policy, "path"));
	if (!path)
		return must_format("there is no policy named %s", get_text(policy, "name"));
	json_t *file = file_at(reading, path);
	if (*get_text(file, "fault"))
		return must_copy(get_text(file, "fault"));
	/* In a folder such as /tmp, anyone can take the name of a file that has gone. */
	uint64_t owner = get_number(file, "owner");
	if (!named && json_object_get(policy, "owner") && owner && owner != get_number(policy, "owner"))
		return must_format("%s now belongs to another user", path);
	json_object_set(policy, "path", json_object_get(file, "path"));
	json_object_set_new(policy, "base64",
	                    json_incref(json_object_get(file, "base64")) ?: json_string(""));
	return NULL;
}

static json_t *refreshed(struct reading *reading, json_t *request) {
	json_t *copy = must(json_copy(request)), *policies = put_array(copy, "policies");
	json_object_del(copy, "stale");
	JSON_EACH(stored, json_object_get(request, "policies")) {
		json_t *policy = must(json_copy(stored));
		AUTO_FREE char *fault = has_file(policy) ? refresh(reading, policy) : NULL;
		put_text(copy, "stale", fault);
		json_array_append_new(policies, policy);
	}
	return copy;
}

json_t *policy_files_read(json_t *attachments, const struct config *config, struct report *report) {
	AUTO_JSON json_t *files = must(json_object());
	struct reading reading = { config, report, files };
	json_t *changed = must(json_object()), *request;
	const char *name;
	json_object_foreach(attachments, name, request) {
		/* The cluster's policies come from its gateway. */
		if (json_object_get(request, "cluster"))
			continue;
		AUTO_JSON json_t *fresh = refreshed(&reading, request);
		if (!json_equal(fresh, request))
			json_object_set(changed, name, fresh);
	}
	return changed;
}
