/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "exec/loopback.h"

#include "base/name.h"
#include "exec/network.h"

#include <stdlib.h>
#include <string.h>

void loopback_configure(json_t *setup, const struct policy *policy) {
	json_t *hosts = json_object_get(json_object_get(setup, "config"), "hosts");
	json_t *ports = json_object_get(setup, "loopback_ports");
	EACH(endpoint, policy->endpoints, policy->endpoint_count) {
		if (!name_is_loopback(endpoint->host))
			continue;
		json_object_set_new(hosts, endpoint->host, must(json_pack("[s]", UPLINK_HOST4)));
		EACH(port, endpoint->ports, endpoint->port_count)
			if (!policy_ask(policy, &(struct destination){ endpoint->host, .port = *port })
			             .refusal)
				json_array_append_new(ports, json_integer(*port));
	}
}

char *loopback_ports_text(const json_t *setup) {
	char *text = NULL;
	size_t size;
	if (!json_array_size(json_object_get(setup, "loopback_ports")))
		return NULL;
	FILE *to = must(open_memstream(&text, &size));
	JSON_EACH(port, json_object_get(setup, "loopback_ports"))
		fprintf(to, "%s%u", ftell(to) ? ", " : "", (unsigned)json_integer_value(port));
	fclose(to);
	return text;
}

/* The kernel cannot send ::1 anywhere else, and some clients try only a name's first address. */
char *loopback_hosts_file(const json_t *setup) {
	AUTO_FREE char *line = NULL;
	char *text = NULL, first[4];
	size_t size, capacity = 0;
	if (!json_array_size(json_object_get(setup, "loopback_ports")))
		return NULL;
	FILE *out = must(open_memstream(&text, &size)), *in = fopen("/etc/hosts", "re");
	fputs("127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n" UPLINK_HOST4 " " OPENSHELLS_HOST "\n",
	      out);
	while (in && getline(&line, &capacity, in) > 0)
		if (sscanf(line, "%3s", first) != 1 || strcmp(first, "::1") != 0)
			fputs(line, out);
	if (in)
		fclose(in);
	fclose(out);
	return text;
}
