/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Other programs' rules, as nft prints them. Its JSON is not sound in every version. */
#include "cli/checkup.h"
#include "kernel/ruleset.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SHOWN_AT_MOST 8

struct mark_use {
	uint32_t bits; /* that it names */
	bool whole;    /* it replaces or compares all the others too */
};

static bool skip(const char **at, const char *word) {
	if (strncmp(*at, word, strlen(word)) != 0)
		return false;
	*at += strlen(word);
	return true;
}

static uint32_t take_number(const char **at) {
	char *end;
	uint32_t number = (uint32_t)strtoul(*at, &end, 0);
	*at = end;
	return number;
}

/* Reads what follows one `mark`: "set MARK & KEPT | BITS", "set BITS", "& BITS == ...", or a value. */
static void read_use(const char **at, const char *mark, struct mark_use *use) {
	bool sets = skip(at, "set "), keeps = sets && skip(at, mark);
	bool masked = skip(at, "& ") || skip(at, "and ");
	if (masked)
		use->bits |= keeps ? ~take_number(at) : take_number(at);
	else if (!keeps)
		use->whole = true;
	skip(at, " ");
	if (keeps ? skip(at, "| ") || skip(at, "^ ") || skip(at, "or ") || skip(at, "xor ") : !masked)
		use->bits |= take_number(at);
}

static struct mark_use use_of(const char *rule, const char *mark) {
	struct mark_use use = { 0 };
	for (const char *at = rule; (at = strstr(at, mark));) {
		at += strlen(mark);
		read_use(&at, mark, &use);
	}
	return use;
}

static enum health weigh_rule(const struct config *config, const char *rule, const char **cause,
                              const char **remedy) {
	struct mark_use conntrack = use_of(rule, "ct mark "), packet = use_of(rule, "meta mark ");
	if (conntrack.bits & config->conntrack_mask) {
		*cause = "uses egwd's bits of the conntrack mark";
		*remedy = "move `marks: {conntrack: ...}` to eight free bits in a row";
		return FAULTY;
	}
	if (packet.bits & config->packet_bit) {
		*cause = "uses egwd's bit of the packet mark";
		*remedy = "move `marks: {packet: ...}` to a free bit";
		return FAULTY;
	}
	*cause = "treats the whole conntrack mark as its own";
	*remedy = "give that rule a mask, or keep the sandboxes' traffic away from it";
	return conntrack.whole ? DOUBTFUL : HEALTHY;
}

FILE *list_rules(void) {
	int listing = memfd_create("ruleset", MFD_CLOEXEC);
	if (ruleset_list(listing) && lseek(listing, 0, SEEK_SET) == 0)
		return must(fdopen(listing, "r"));
	release_fd(&listing);
	return NULL;
}

bool check_other_rules(const struct config *config) {
	FILE *listing = list_rules();
	if (!listing)
		return diagnose(FAULTY, "marks", "install nftables", "cannot list other programs' rules");
	AUTO_FREE char *line = NULL;
	char table[NFT_NAME_SIZE] = "";
	size_t capacity = 0, found[FAULTY + 1] = { 0 };
	while (getline(&line, &capacity, listing) > 0) {
		const char *cause, *remedy;
		line[strcspn(line, "\n")] = '\0';
		if (sscanf(line, "table %*s %255s", table) == 1 || strcmp(table, NFT_TABLE) == 0 ||
		    strcmp(table, NFT_GUARD_TABLE) == 0 || strcmp(table, NFT_LINKS_TABLE) == 0 ||
		    strcmp(table, NFT_LINKS_GUARD_TABLE) == 0)
			continue;
		enum health health = weigh_rule(config, line, &cause, &remedy);
		if (health && found[health]++ < SHOWN_AT_MOST)
			diagnose(health, "marks", remedy, "table %s %s: %s", table, cause,
			         line + strspn(line, "\t"));
	}
	fclose(listing);
	if (strstr(file_words("/proc/net/ip_tables_names").text, "mangle"))
		diagnose(DOUBTFUL, "marks", "look for MARK and CONNMARK in `iptables-legacy-save -t mangle`",
		         "legacy iptables rules were not read");
	else if (!found[DOUBTFUL] && !found[FAULTY])
		diagnose(HEALTHY, "marks", NULL, "no other nftables rule uses conntrack %#x or packet %#x",
		         config->conntrack_mask, config->packet_bit);
	return found[FAULTY];
}
