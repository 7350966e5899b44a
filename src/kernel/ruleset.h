/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd's tables as wholes. Functions return 0 or -errno. */
#pragma once

#include "base/marks.h"
#include "kernel/elements.h"

struct ruleset_options {
	uint32_t conntrack_mask, packet_bit;
	const char *epoch_counter; /* the name of a counter to create, or NULL */
	uint16_t copies_group;     /* 0 for none */
	struct nft *renewing;      /* to empty the tables that it finds there, and not remove them; or NULL */
};

/* The script for `nft -f`, which replaces the tables in one step. The caller frees it. */
char *ruleset_script(const struct ruleset_options *options, const struct elements *const *lists,
                     size_t count);
/* On failure `complaint` holds what nft said, for the caller to free. -ENOENT if nft is not installed. */
int ruleset_run(const char *script, char **complaint);
/* Writes every table, as nft prints it but without the sets' elements. */
bool ruleset_list(int output);
/* Leads the judge's packets to queue `number` and those beyond a lease to the next. */
int ruleset_connect(struct nft *nft, uint16_t number);
int ruleset_remove(struct nft *nft);

/*
 * Drops every frame on the interfaces of SET_CUT_LINKS that exist now, and on no others. `guard_bit` is 0, or
 * the packet bit to add a twin that, like the guard table, outlives a flush but not this socket.
 */
int ruleset_cut_devices(struct nft *nft, const struct elements *containment, uint32_t guard_bit);
/* Stamps what arrives on these devices, which must exist, and on no others. `guarded` adds such a twin. */
int ruleset_stamp(struct nft *nft, const struct elements *links, uint32_t packet_bit, bool guarded);
void ruleset_unstamp(struct nft *nft);

/* The table that outlives `nft flush ruleset`. -EPERM if another process owns it. */
int guard_install(struct nft *nft, uint32_t packet_bit, const struct elements *layout);
/* Has systemd drop the guard, if it holds one for a service that is stopped. Returns whether it did. */
bool guard_release(void);
