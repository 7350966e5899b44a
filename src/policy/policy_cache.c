/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/policy_cache.h"

#include "base/hash.h"
#include "policy/file.h"
#include "policy/names.h"
#include "policy/schema.h"

#include <sodium.h>

struct label {
	unsigned char digest[crypto_hash_sha256_BYTES];
};

struct shelved {
	struct label label;
	struct policy *policy; /* NULL if faulty, which is worth remembering too */
	size_t takers;
	UT_hash_handle hh;
};

/* Chained, so that no two lists of parts share a label. */
static void label_add(struct label *label, const void *part, size_t size) {
	crypto_hash_sha256_state state;
	crypto_hash_sha256_init(&state);
	crypto_hash_sha256_update(&state, label->digest, sizeof label->digest);
	if (size)
		crypto_hash_sha256_update(&state, part, size);
	crypto_hash_sha256_final(&state, label->digest);
}

static struct label label_of_text(const struct policy_file *files, size_t count, bool supervised) {
	struct label label = { "text" };
	label_add(&label, &supervised, sizeof supervised);
	EACH(file, files, count)
		label_add(&label, file->text, file->size);
	return label;
}

static struct label label_of_fault(const char *fault) {
	struct label label = { "fault" };
	label_add(&label, fault, strlen(fault));
	return label;
}

static struct shelved *find(const struct config *config, struct label label) {
	struct shelved *shelved;
	HASH_FIND(hh, config->policy_cache, &label, sizeof label, shelved);
	return shelved;
}

static struct shelved *add(struct config *config, struct label label, struct policy *policy) {
	struct shelved *shelved = must_alloc(sizeof *shelved);
	*shelved = (struct shelved){ .label = label, .policy = policy };
	HASH_ADD(hh, config->policy_cache, label, sizeof label, shelved);
	return shelved;
}

/* What stands in for a faulty policy. */
static struct policy *closed_policy(const char *fault) {
	struct policy *policy = must(policy_parse(NULL, 0, &(struct report){ 0 }));
	policy->fault = must_copy(fault);
	return policy;
}

struct source {
	char *path; /* NULL if nothing has that name */
	const struct value *item;
};

static struct policy *load(struct config *config, const struct source *sources, size_t count) {
	if (config->policy_reading == POLICIES_UNREAD)
		count = 0;
	struct report quiet = { 0 }, *report = count ? sources->item->at.report : &quiet;
	struct policy_file files[POLICY_FILES];
	AUTO_FREE char *fault = NULL;
	unsigned errors = report->errors;
	size_t readable = 0;
	report->first_error = &fault;
	EACH(source, sources, count)
		if (source->path)
			readable += file_read(source->path, POLICY_FILE_SIZE, &source->item->at,
			                      &files[readable]);
		else
			policy_report_unknown(config, source->item->text, &source->item->at);
	struct policy *policy = policy_parse(readable ? files : NULL, readable, report);
	report->first_error = NULL;
	EACH(file, files, readable)
		file_release(file);
	if (!fault || config->policy_reading != POLICIES_CLOSE_FAULTY)
		return policy;
	/* The sound files of a list go too, since the faulty one may have held their budget. */
	policy_free(policy);
	report->errors = errors;
	config->faulty_policies++;
	return closed_policy(fault);
}

const struct policy *policy_cache_load(struct config *config, const char *folder, const struct value *paths,
                                       const struct value *udp) {
	struct source sources[POLICY_FILES] = { 0 };
	struct label label = { "paths" };
	size_t count = 0;
	for (size_t i = 0, n = read_list(paths, "policy", POLICY_FILES); i < n; i++) {
		const struct value *item = list_item(paths, i);
		if (!read_text(item, "a policy's name or path"))
			continue;
		char *path = policy_is_name(folder, item->text) ? policy_find(config, item->text)
		                                                : path_from(folder, item->text);
		AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
		const char *identity = real ?: path ?: item->text;
		label_add(&label, identity, strlen(identity));
		sources[count++] = (struct source){ path, item };
	}
	if (udp) {
		/* A label that nobody asks for again. */
		unsigned serial = HASH_COUNT(config->policy_cache);
		label = (struct label){ "udp" };
		label_add(&label, &serial, sizeof serial);
	}
	struct shelved *shelved = find(config, label);
	if (!shelved)
		shelved = add(config, label, load(config, sources, count));
	if (udp && shelved->policy)
		udp_read(shelved->policy, udp);
	EACH(source, sources, count)
		free(source->path);
	return shelved->policy;
}

const struct policy *policy_cache_take(struct config *config, const struct attachment *attachment,
                                       struct report *report) {
	struct label label = attachment->fault ? label_of_fault(attachment->fault)
	                                       : label_of_text(attachment->files, attachment->file_count,
	                                                       attachment->supervised);
	struct shelved *shelved = find(config, label);
	if (!shelved && attachment->fault)
		shelved = add(config, label, closed_policy(attachment->fault));
	if (!shelved) {
		AUTO_FREE char *fault = NULL;
		struct report stored = { .first_error = &fault };
		struct policy *policy = attachment->parsed
		                                ? *attachment->parsed
		                                : policy_parse(attachment->files, attachment->file_count,
		                                               attachment->stored ? &stored : report);
		if (attachment->parsed)
			*attachment->parsed = NULL;
		if (fault) {
			label = label_of_fault(fault);
			shelved = find(config, label) ?: add(config, label, closed_policy(fault));
		} else if (policy) {
			if (attachment->supervised)
				endpoints_require_binaries(policy);
			shelved = add(config, label, policy);
		} else {
			return NULL;
		}
	}
	shelved->takers++;
	return shelved->policy;
}

void policy_cache_return(struct config *config, const struct policy *policy) {
	struct shelved *shelved = find(
		config, policy->fault ? label_of_fault(policy->fault)
				      : label_of_text(policy->files, policy->file_count, policy->supervised));
	if (!shelved || --shelved->takers)
		return;
	HASH_DEL(config->policy_cache, shelved);
	policy_free(shelved->policy);
	free(shelved);
}

void policy_cache_clear(struct config *config) {
	struct shelved *shelved = config->policy_cache;
	HASH_CLEAR(hh, config->policy_cache);
	while (shelved) {
		struct shelved *next = shelved->hh.next;
		policy_free(shelved->policy);
		free(shelved);
		shelved = next;
	}
}
