/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "learn/replay.h"
#include "cli/cli.h"
#include "cli/events.h"
#include "cli/show.h"
#include "learn/capture.h"

#include <stdlib.h>

static void print_json(const json_t *event, void *context) {
	(void)context;
	show_json(event);
}

static void print_line(const json_t *event, void *context) {
	(void)context;
	event_show_line(event);
}

int command_replay(const struct arguments *arguments) {
	if (!arguments->policy_count) {
		fail("replay needs a policy\n  fix: add --policy FILE, or let `egwd learn` write one");
		return EXIT_USAGE;
	}
	const char *path = arguments->operands[0];
	struct policy *policy =
		policy_load(arguments->policies, arguments->policy_count, &(struct report){ .to = stderr });
	FILE *input = policy ? input_open(path) : NULL;
	bool whole = input && replay(input, path, policy, arguments->json ? print_json : print_line, NULL);
	policy_free(policy);
	return whole ? EXIT_SUCCESS : EXIT_USAGE;
}
