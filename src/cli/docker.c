/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/docker.h"

#include "base/program.h"
#include "cli/cli.h"
#include "cli/show.h"
#include "policy/names.h"

#include <unistd.h>

int command_docker(const struct arguments *arguments) {
	return program_execute(
		(const char *const[]){ "egwd-docker", arguments->config ?: CONFIG_PATH, NULL });
}

int command_docker_setup(char **argv) {
	/* deploy/ is beside policy/, in a checkout and once installed. */
	AUTO_FREE char *presets = policy_presets_folder();
	AUTO_FREE char *script = must_format("%s/../../deploy/docker.sh", presets);
	argv[0] = script;
	execv(script, argv);
	return fail("cannot run %s: %m\n  fix: install egwd again; it is more than one file", script);
}

void show_docker(json_t *docker) {
	json_t *faults = json_object_get(docker, "faults"), *fault;
	const char *subject;
	if (!docker)
		return;
	show(BOLD, "docker");
	putchar('\n');
	show_field("state", "%s", get_text(docker, "state"));
	json_object_foreach(faults, subject, fault)
		show_field("fault", "%s: %s", subject, get_text(faults, subject));
	JSON_EACH(entry, json_object_get(docker, "stopped"))
		show_field("stopped", "%s, %s: %s", get_text(entry, "name"),
		           age_text(get_number(entry, "since")).text, get_text(entry, "reason"));
	putchar('\n');
}
