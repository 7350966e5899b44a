/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-cluster CONFIG */
#include "cli/client.h"
#include "openshell/cluster/cluster.h"

#include <string.h>

int main(int argc, char **argv) {
	if (argc != 2 || strcmp(argv[1], "--help") == 0) {
		fail("this program is started by `egwd cluster`");
		return EXIT_USAGE;
	}
	struct config *config = load_config_closing(&(struct arguments){ .config = argv[1] }, false);
	if (!config)
		return EXIT_USAGE;
	int status = EXIT_USAGE;
	if (config->cluster)
		status = cluster_run(config, client_exchange);
	else
		fail("%s has no \"cluster\"\n  fix: add \"cluster: {}\" for the defaults; see "
		     "egwd-cluster(8)",
		     config->path);
	config_free(config);
	return status;
}
