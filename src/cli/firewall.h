/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Other programs' chains, from `nft list ruleset` or iptables-save, and what they do to a packet. */
#pragma once

#include "base/address.h"

struct firewall {
	struct chain {
		char *table, *name; /* the table with its family, as in "inet filter" */
		bool forwards;      /* it hangs on the forward hook */
		bool drops;         /* by its policy */
		char **rules;
		size_t rule_count;
	} * chains;
	size_t chain_count;
};

/* A TCP segment that is being forwarded. */
struct crossing {
	const char *in, *out;   /* "" if it is not known */
	struct address sandbox; /* its source, or for a reply its destination */
	bool reply;
};

enum fate { FATE_PASSES, FATE_UNSURE, FATE_DROPPED };

void firewall_read_nft(struct firewall *firewall, FILE *listing);
/* `table` is the name to give the one table in the listing. */
void firewall_read_iptables(struct firewall *firewall, FILE *listing, const char *table);
void firewall_free(struct firewall *firewall);

const struct chain *firewall_chain(const struct firewall *firewall, const char *table, const char *name);
/* Unsure if the chain drops it unless a rule applies whose conditions `crossing` does not settle. */
enum fate firewall_fate(const struct firewall *firewall, const struct chain *chain,
                        const struct crossing *crossing);
