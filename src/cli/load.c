/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"

#include <stdlib.h>

struct config *load_config(const struct arguments *arguments, bool with_warnings) {
	return config_load_quietly(config_load, arguments->config ?: CONFIG_PATH, with_warnings);
}

struct config *load_config_closing(const struct arguments *arguments, bool with_warnings) {
	return config_load_quietly(config_load_closing, arguments->config ?: CONFIG_PATH, with_warnings);
}

struct config *load_paths(const struct arguments *arguments) {
	return config_load_paths(arguments->config, &(struct report){ .to = stderr });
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
