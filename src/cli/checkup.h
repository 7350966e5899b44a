/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of `egwd doctor` share. */
#pragma once

#include "kernel/machine.h"
#include "policy/config.h"

enum health { HEALTHY, DOUBTFUL, FAULTY };

/* doctor.c. One line, and the remedy unless it is NULL. Returns whether it was a fault. */
bool diagnose(enum health health, const char *topic, const char *remedy, const char *format, ...)
	PRINTF(4, 5);

/* One of its addresses in that family, or NULL. */
const struct address *sandbox_address_in(const struct sandbox_config *sandbox, int family);

/* doctor_rules.c. Reads other programs' nftables rules. Returns whether it found a fault. */
bool check_other_rules(const struct config *config);
/* All the rules as nft prints them, or NULL. The caller closes it. */
FILE *list_rules(void);

/* doctor_forward.c. Looks for forward chains that drop the sandboxes' traffic. Returns the same. */
bool check_forward_chains(const struct config *config, struct machine *machine);
