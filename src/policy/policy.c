/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's files, and their top level. */
#include "policy/file.h"
#include "policy/pattern_index.h"
#include "policy/schema.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

/* OpenShell's own. */
static const struct document_limits limits = { .bytes = POLICY_FILE_SIZE, .values = 100000, .aliases = 100 };

/* These are the sandbox's business, but a slip of indentation can put anything inside them. */
static void pass_over_sections(const struct value *root) {
	EACH(entry, root->entries, root->count)
		if (word_index(entry->key->text,
		               WORDS("filesystem_policy", "landlock", "process", "preset", "metadata")) >= 0)
			refuse_buried_budget(entry->value);
}

static void read_root(struct policy *policy, const struct policy_file *file, const struct value *root) {
	if (!read_keys(root, "a policy",
	               WORDS("version", "network_policies", "network_middlewares", "filesystem_policy",
	                     "landlock", "process", "preset", "metadata"),
	               stray_key_at_top))
		return;
	read_number(map_get(root, "version"), "version", 1, 1, 1);
	pass_over_sections(root);
	middlewares_read(policy, map_get(root, "network_middlewares"));
	rules_read(policy, file, map_get(root, "network_policies"));
}

static void keep_files(struct policy *policy, const struct policy_file *files, size_t count) {
	crypto_hash_sha256_state state;
	unsigned char digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256_init(&state);
	EACH(file, files, count) {
		struct policy_file *copy = APPEND(policy->files, policy->file_count);
		*copy = (struct policy_file){ must_copy(file->path), must_alloc(file->size + 1), file->size };
		if (file->size)
			memcpy(copy->text, file->text, file->size);
		crypto_hash_sha256_update(&state, (const unsigned char *)copy->text, copy->size);
	}
	crypto_hash_sha256_final(&state, digest);
	sodium_bin2hex(policy->sha256, sizeof policy->sha256, digest, sizeof digest);
}

struct policy *policy_parse(const struct policy_file *files, size_t count, struct report *report) {
	if (count > POLICY_FILES) {
		report_error(&(struct place){ .report = report, .path = files[POLICY_FILES].path },
		             "merge some of them", "a policy has more than %d files", POLICY_FILES);
		return NULL;
	}
	unsigned errors = report->errors;
	struct document documents[POLICY_FILES] = { 0 };
	struct policy *policy = must_alloc(sizeof *policy);
	keep_files(policy, files, count);
	for (size_t i = 0; i < policy->file_count; i++) {
		const struct policy_file *file = &policy->files[i];
		if (!document_parse(&documents[i], file, &limits, report))
			continue;
		if (is_given(documents[i].root))
			read_root(policy, file, documents[i].root);
		else
			report_error(&(struct place){ report, file->path, 1, 1 },
			             "write \"network_policies: {}\" to allow nothing",
			             "the policy is empty");
	}
	policy_index(policy);
	EACH(document, documents, count) {
		if (report->errors == errors)
			middlewares_review(policy, map_get(document->root, "network_middlewares"));
		document_release(document);
	}
	if (report->errors == errors)
		return policy;
	policy_free(policy);
	return NULL;
}

struct policy *policy_load(const char *const *paths, size_t count, struct report *report) {
	AUTO_FREE struct policy_file *files = must_alloc(count * sizeof *files);
	size_t readable = 0;
	EACH(path, paths, count)
		readable +=
			file_read(*path, limits.bytes, &(struct place){ .report = report }, &files[readable]);
	struct policy *policy = policy_parse(files, readable, report);
	EACH(file, files, readable)
		file_release(file);
	if (count)
		report_finish(report, paths[count - 1]);
	if (readable == count)
		return policy;
	policy_free(policy);
	return NULL;
}

void policy_free(struct policy *policy) {
	if (!policy)
		return;
	EACH(file, policy->files, policy->file_count)
		file_release(file);
	EACH(endpoint, policy->endpoints, policy->endpoint_count)
		endpoint_release(endpoint);
	EACH(budget, policy->budgets, policy->budget_count)
		budget_release(budget);
	EACH(rule, policy->rules, policy->rule_count)
		free(*rule);
	file_release(&policy->origin);
	free(policy->fault);
	free(policy->files);
	free(policy->endpoints);
	free(policy->budgets);
	free(policy->rules);
	free(policy->exact);
	free(policy->wild);
	pattern_index_free(&policy->wild_index);
	free(policy);
}
