/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"
#include "policy/names.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct config *load_config(const struct arguments *arguments, bool with_warnings) {
	return config_load_quietly(config_load, arguments->config ?: CONFIG_PATH, with_warnings);
}

struct config *load_config_closing(const struct arguments *arguments, bool with_warnings) {
	return config_load_quietly(config_load_closing, arguments->config ?: CONFIG_PATH, with_warnings);
}

struct config *load_paths(const struct arguments *arguments) {
	return config_load_paths(arguments->config, &(struct report){ .to = stderr });
}

char *locate_policy(const struct arguments *arguments, const char *text) {
	const struct place at = { .report = &(struct report){ .to = stderr }, .path = "egwd" };
	if (!policy_is_name(".", text)) {
		AUTO_FREE char *presets = policy_presets_folder(),
			       *preset = must_format("%s/%s.yaml", presets, text);
		if (!strchr(text, '/') && access(preset, F_OK) == 0)
			report_warning(&at, "write ./NAME if you mean the file, or else remove it",
			               "\"%.80s\" is a file in this folder, so the preset is not used", text);
		return must_copy(text);
	}
	struct config *paths = load_paths(arguments);
	char *path = paths ? policy_find(paths, text) : NULL;
	if (paths && !path)
		policy_report_unknown(paths, text, &at);
	config_free(paths);
	return path;
}

struct policy *load_policy(const struct arguments *arguments, struct report *report) {
	AUTO_FREE char *messages = NULL;
	size_t size;
	report->to = must(open_memstream(&messages, &size));
	struct policy *policy = policy_load(arguments->policies, arguments->policy_count, report);
	fclose(report->to);
	report->to = NULL;
	if (!policy)
		fputs(messages, stderr);
	return policy;
}
