/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/cluster.h"

#include "cli/client.h"

int command_cluster(const struct arguments *arguments) {
	struct config *config = load_config_closing(arguments, false);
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
