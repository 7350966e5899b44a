/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-daemon CONFIG [REQUEST]. `egwd exec` gives the second file, a request to attach its sandbox. */
#include "core/additions.h"
#include "daemon/daemon.h"

int main(int argc, char **argv) {
	if (argc < 2 || argc > 3 || strcmp(argv[1], "--help") == 0) {
		fail("this program is started by `egwd run`");
		return EXIT_USAGE;
	}
	struct config *config = config_load_closing(argv[1], &(struct report){ .to = stderr });
	AUTO_JSON json_t *request = argc == 3 ? json_load_file(argv[2], 0, NULL) : NULL;
	if (config && argc == 3) {
		/* `egwd exec` has checked it, and has shown its warnings. */
		config->of_exec = true;
		address_parse(get_text(request, "caller"), &config->caller);
		if (!add_attachment(config, request, false, NULL, &(struct report){ 0 })) {
			config_free(config);
			return fail("cannot attach the sandbox in %s", argv[2]);
		}
	}
	return config ? daemon_run(config, request) : EXIT_USAGE;
}
