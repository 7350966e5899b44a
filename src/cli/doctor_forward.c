/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A packet must pass every forward chain, so egwd's accept does not undo another firewall's drop. */
#include "base/child.h"
#include "cli/checkup.h"
#include "cli/firewall.h"
#include "kernel/ruleset.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct family {
	int number;
	const char *version, *table, *tool, *legacy_tool, *legacy_tables, *ufw_chain;
	const char *far_away; /* only to look up the route to */
} families[] = {
	{ AF_INET, "IPv4", "ip filter", "iptables", "iptables-legacy", "/proc/net/ip_tables_names",
	  "ufw-user-forward", "203.0.113.255" },
	{ AF_INET6, "IPv6", "ip6 filter", "ip6tables", "ip6tables-legacy", "/proc/net/ip6_tables_names",
	  "ufw6-user-forward", "2001:db8:ffff::1" },
};

/* Listing a legacy table that is not in use would create it. Returns false if one is there, but unread. */
static bool read_legacy(struct firewall *firewall, const struct family *family) {
	static const char *const folders[] = { "", "/usr/sbin/", "/sbin/" };
	if (!strstr(file_words(family->legacy_tables).text, "filter"))
		return true;
	int output = memfd_create("iptables", MFD_CLOEXEC), status = -ENOENT;
	FILE *listing = must(fdopen(output, "r"));
	for (size_t i = 0; status == -ENOENT && i < COUNT(folders); i++) {
		AUTO_FREE char *program = must_format("%s%s-save", folders[i], family->legacy_tool);
		status = child_run((const char *[]){ program, "-t", "filter", NULL }, "", output, MINUTE_MS);
	}
	if (lseek(output, 0, SEEK_SET) == 0)
		firewall_read_iptables(firewall, listing, family->legacy_tool);
	fclose(listing);
	return status == 0;
}

static bool sees(const struct chain *chain, const struct family *family) {
	size_t length = strcspn(family->table, " ") + 1;
	return chain->forwards && strcmp(chain->table, "inet " NFT_TABLE) != 0 &&
	       (strncmp(chain->table, "inet ", strlen("inet ")) == 0 ||
	        strncmp(chain->table, family->table, length) == 0 ||
	        strcmp(chain->table, family->legacy_tool) == 0);
}

static char *remedy_for(const struct firewall *firewall, const struct chain *chain,
                        const struct family *family, const char *link) {
	bool legacy = strcmp(chain->table, family->legacy_tool) == 0;
	const char *tool = legacy ? family->legacy_tool : family->tool;
	const char *place = firewall_chain(firewall, chain->table, "DOCKER-USER") ? "DOCKER-USER" : "FORWARD";
	if (firewall_chain(firewall, chain->table, family->ufw_chain))
		return must_format("ufw route allow in on %s", link);
	if (strcmp(chain->table, "inet firewalld") == 0)
		return must_format("firewall-cmd --permanent --zone=trusted --change-interface=%s; "
		                   "firewall-cmd --reload",
		                   link);
	if (legacy || (strcmp(chain->table, family->table) == 0 && strcmp(chain->name, "FORWARD") == 0))
		return must_format("%s -I %s -i %s -j ACCEPT; "
		                   "%s -I %s -o %s -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
		                   tool, place, link, tool, place, link);
	return must_format("nft 'insert rule %s %s iifname \"%s\" accept; "
	                   "insert rule %s %s oifname \"%s\" ct state established,related accept'",
	                   chain->table, chain->name, link, chain->table, chain->name, link);
}

static enum fate check_link(const struct firewall *firewall, const struct family *family,
                            const struct crossing *request) {
	const struct crossing reply = { request->out, request->in, request->sandbox, true };
	enum fate worst = FATE_PASSES;
	EACH(chain, firewall->chains, firewall->chain_count) {
		if (!sees(chain, family))
			continue;
		enum fate out = firewall_fate(firewall, chain, request);
		enum fate back = firewall_fate(firewall, chain, &reply), fate = MAX(out, back);
		AUTO_FREE char *remedy = fate ? remedy_for(firewall, chain, family, request->in) : NULL;
		if (fate)
			diagnose(fate == FATE_DROPPED ? FAULTY : DOUBTFUL, "firewall", remedy,
			         "chain %s of table %s %s %s %s %s", chain->name, chain->table,
			         fate == FATE_DROPPED ? "drops" : "may drop", family->version,
			         out >= back ? "from" : "replies to", request->in);
		worst = MAX(worst, fate);
	}
	return worst;
}

/* Each interface is tried once, with the first sandbox's address on it. */
static enum fate check_family(const struct config *config, struct machine *machine,
                              const struct firewall *firewall, const struct family *family) {
	AUTO_FREE struct crossing *requests = NULL;
	size_t count = 0;
	struct address far_away;
	char uplink[IFNAMSIZ];
	enum fate worst = FATE_PASSES;
	address_parse(family->far_away, &far_away);
	text_copy(uplink, sizeof uplink, machine_way_to(machine, &far_away));
	for (size_t i = 0; i < config->sandbox_count + config->node_count; i++) {
		const struct sandbox_config *sender =
			i < config->sandbox_count ? config->sandboxes[i]
						  : &config->nodes[i - config->sandbox_count]->self;
		const struct address *address = sandbox_address_in(sender, family->number);
		bool tried = false;
		EACH(request, requests, count)
			tried |= strcmp(request->in, sender->interface.name) == 0;
		if (address && !tried)
			*APPEND(requests, count) =
				(struct crossing){ sender->interface.name, uplink, *address, false };
	}
	EACH(request, requests, count) {
		enum fate fate = check_link(firewall, family, request);
		worst = MAX(worst, fate);
	}
	return worst;
}

bool check_forward_chains(const struct config *config, struct machine *machine) {
	AUTO(firewall_free) struct firewall firewall = { 0 };
	enum fate worst = FATE_PASSES;
	FILE *listing = list_rules();
	if (!listing)
		return diagnose(FAULTY, "firewall", "install nftables", "cannot list other programs' rules");
	firewall_read_nft(&firewall, listing);
	fclose(listing);
	EACH(family, families, COUNT(families)) {
		if (!read_legacy(&firewall, family)) {
			diagnose(DOUBTFUL, "firewall", "install iptables",
			         "the rules of %s could not be read", family->legacy_tool);
			worst = MAX(worst, FATE_UNSURE);
		}
		enum fate fate = check_family(config, machine, &firewall, family);
		worst = MAX(worst, fate);
	}
	if (worst == FATE_PASSES)
		diagnose(HEALTHY, "firewall", NULL,
		         "no other forward chain drops all the sandboxes' traffic");
	return worst == FATE_DROPPED;
}
