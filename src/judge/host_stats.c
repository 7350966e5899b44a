/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/host_stats.h"

_Static_assert(offsetof(struct host_stats, host) ==
                       offsetof(struct host_stats, address) + sizeof(struct address),
               "one key");

static struct host_stats *find(const struct sandbox *sandbox, const char *host,
                               const struct address *address) {
	struct {
		struct address address;
		char host[HOST_SIZE];
	} key = { .address = *address };
	struct host_stats *stats;
	text_copy(key.host, sizeof key.host, host);
	HASH_FIND(hh, sandbox->stats_by_host, &key, sizeof *address + strlen(key.host), stats);
	return stats;
}

struct host_stats *host_stats_get(struct sandbox *sandbox, const char *host, const struct address *address) {
	static const struct address none;
	struct host_stats *stats = find(sandbox, host, address);
	if (!stats && sandbox->config && address->family &&
	    HASH_COUNT(sandbox->stats_by_host) >= HOST_STATS_PER_SANDBOX) {
		host = policy_meter_name(sandbox->config->policy, host);
		address = &none;
		stats = find(sandbox, host, address);
	}
	if (stats)
		return stats;
	size_t length = strnlen(host, HOST_SIZE - 1);
	stats = must_alloc(sizeof *stats + length + 1);
	stats->record.kind = RECORD_HOST_STATS;
	stats->sandbox = sandbox;
	stats->address = *address;
	memcpy(stats->host, host, length);
	HASH_ADD(hh, sandbox->stats_by_host, address, sizeof *address + length, stats);
	return stats;
}

void host_stats_clear(struct state *state, struct sandbox *sandbox) {
	while (sandbox->stats_by_host) {
		struct host_stats *stats = sandbox->stats_by_host;
		record_drop(state, &stats->record);
		HASH_DEL(sandbox->stats_by_host, stats);
		free(stats);
	}
}
