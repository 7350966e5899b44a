/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Ports on the caller's loopback that the command may reach. Inside, 127.0.0.1:PORT becomes
 * UPLINK_HOST4:PORT, so that the daemon judges and meters it like any other host. The uplink turns it back.
 */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/* Adds to the setup's "loopback_ports" those that the policy allows, and binds the names that it uses. */
void loopback_configure(json_t *setup, const struct policy *policy);
/* The ports as "80, 8080", for a rule. NULL if there are none. */
char *loopback_ports_text(const json_t *setup);
/* The command's /etc/hosts. NULL if this machine's will do. */
char *loopback_hosts_file(const json_t *setup);
