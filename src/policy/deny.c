/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/deny.h"

#include "base/hash.h"
#include "policy/address_class.h"
#include "policy/field.h"
#include "policy/number.h"
#include "policy/pattern.h"
#include "policy/pattern_index.h"

struct denial {
	UT_hash_handle hh;
	struct denial *same_host;
	char *text, *host;  /* `host` is NULL for a subnet */
	struct range range; /* of a subnet */
	uint16_t port;      /* 0 for all */
	bool everywhere;    /* "*": as in a policy, every name and every address */
};

struct deny_list {
	struct denial **all, **ranges; /* `ranges` has the subnets, and "*" */
	size_t count, range_count;
	struct pattern_index *patterns; /* by their places in `all` */
	struct denial *by_host;         /* the others, so that a long list of names slows no verdict */
};

static bool has_port(const struct denial *denial, uint16_t port) {
	return !denial->port || denial->port == port;
}

static const char *find_exact(const struct deny_list *list, const char *host, uint16_t port) {
	const struct denial *denial;
	HASH_FIND_STR(list->by_host, host, denial);
	while (denial && !has_port(denial, port))
		denial = denial->same_host;
	return denial ? denial->text : NULL;
}

static const char *find_name(const struct deny_list *list, const char *name, uint16_t port,
                             bool (*matches)(const char *, const char *)) {
	if (!list)
		return NULL;
	EACH_CANDIDATE(place, list->patterns, name)
		if (has_port(list->all[place], port) && matches(list->all[place]->host, name))
			return list->all[place]->text;
	return find_exact(list, name, port);
}

static const char *find_address(const struct deny_list *list, const struct address *given, uint16_t port) {
	if (!list)
		return NULL;
	const struct address address = address_unmapped(given);
	EACH(range, list->ranges, list->range_count)
		if (has_port(*range, port) &&
		    ((*range)->everywhere || range_holds(&(*range)->range, &address)))
			return (*range)->text;
	return find_exact(list, address_text(&address).text, port);
}

static const char *find(const struct deny_list *list, const char *host, const struct address *address,
                        uint16_t port) {
	const char *entry = NULL;
	struct address literal;
	if (list && host)
		entry = address_parse(host, &literal) ? find_address(list, &literal, port)
		                                      : find_name(list, host, port, pattern_matches);
	return entry || !address ? entry : find_address(list, address, port);
}

const char *denied_by(const struct config *config, const struct sandbox_config *sandbox, const char *host,
                      const struct address *address, uint16_t port) {
	return find(config->deny, host, address, port)
	               ?: find(sandbox ? sandbox->deny : NULL, host, address, port);
}

bool deny_covers(const struct config *config, const struct sandbox_config *sandbox, const char *name) {
	if (!strchr(name, '*'))
		return denied_by(config, sandbox, name, NULL, 0);
	/* As a meter's name, "*" is every host and address, not one label. */
	return strcmp(name, "*") != 0 && (find_name(config->deny, name, 0, pattern_contains) ||
	                                  find_name(sandbox->deny, name, 0, pattern_contains));
}

/* Cuts off ":PORT", and the brackets of "[ADDRESS]". Returns what is left, or NULL if the port is faulty. */
static char *cut_port(char *text, uint16_t *port) {
	char *colon = strrchr(text, ':');
	bool ipv6 = colon && colon != strchr(text, ':');
	if (colon && (!ipv6 || colon[-1] == ']')) {
		uint64_t number;
		if (!number_parse(colon + 1, &number) || !number || number > UINT16_MAX)
			return NULL;
		*port = (uint16_t)number;
		*colon = '\0';
	}
	char *end = strchr(text, '\0');
	if (!ipv6 || *text != '[' || end[-1] != ']')
		return text;
	end[-1] = '\0';
	return text + 1;
}

/* Returns NULL, or the remedy. */
static const char *parse(const char *text, struct denial *denial) {
	AUTO_FREE char *copy = must_copy(text);
	const char *rest = cut_port(copy, &denial->port);
	char host[HOST_SIZE];
	if (!rest)
		return "write HOST or HOST:PORT, with no scheme or path, and a port from 1 to 65535";
	if (strchr(rest, '/')) {
		if (!range_parse(rest, &denial->range))
			return "give a host with no path, or a subnet such as 192.0.2.0/24";
		denial->range = range_unmapped(&denial->range);
		return NULL;
	}
	if (strcmp(rest, "*") == 0 || strcmp(rest, "**") == 0) {
		denial->host = must_copy("**");
		denial->everywhere = true;
		return NULL;
	}
	const char *remedy = pattern_parse(rest, strchr(rest, '*') ? PATTERN_SELECTOR : PATTERN_NAME, host);
	if (remedy)
		return remedy;
	if (strchr(host, '*') && strspn(host, "0123456789.*") == strlen(host) && strpbrk(host, "0123456789"))
		return "write a subnet as in 192.0.2.0/24; a wildcard matches only names";
	denial->host = must_copy(host);
	return NULL;
}

void deny_add(struct deny_list **list_at, const struct place *at, const char *text) {
	struct denial parsed = { 0 }, *first;
	const char *remedy = parse(text, &parsed);
	if (remedy) {
		report_error(at, remedy, "cannot deny \"%.80s\"", text);
		return;
	}
	struct deny_list *list = *list_at = *list_at ?: must_alloc(sizeof *list);
	struct denial *denial = *APPEND(list->all, list->count) = must_alloc(sizeof *denial);
	*denial = parsed;
	denial->text = must_copy(text);
	if (!denial->host || denial->everywhere)
		*APPEND(list->ranges, list->range_count) = denial;
	if (!denial->host)
		return;
	if (strchr(denial->host, '*')) {
		pattern_index_add(&list->patterns, denial->host, list->count - 1);
		return;
	}
	HASH_FIND_STR(list->by_host, denial->host, first);
	if (first) {
		denial->same_host = first->same_host;
		first->same_host = denial;
	} else {
		HASH_ADD_KEYPTR(hh, list->by_host, denial->host, strlen(denial->host), denial);
	}
}

void deny_read(struct deny_list **list, const struct value *items) {
	for (size_t i = 0, n = read_list(items, "deny", DENY_ITEMS); i < n; i++) {
		const struct value *item = list_item(items, i);
		AUTO_FREE char *word = read_word(item, "an item of deny");
		if (word)
			deny_add(list, &item->at, word);
	}
}

const char *deny_item(const struct deny_list *list, size_t index) {
	return list && index < list->count ? list->all[index]->text : NULL;
}

void deny_free(struct deny_list *list) {
	if (!list)
		return;
	HASH_CLEAR(hh, list->by_host);
	EACH(denial, list->all, list->count) {
		free((*denial)->text);
		free((*denial)->host);
		free(*denial);
	}
	free(list->all);
	free(list->ranges);
	pattern_index_free(&list->patterns);
	free(list);
}
