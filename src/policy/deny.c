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
	struct denial *alike; /* another under the same key */
	size_t place;         /* in `all` */
	char *text, *host;    /* `host` is NULL for a subnet */
	struct range range;   /* of a subnet */
	uint16_t port;        /* 0 for all */
	bool everywhere;      /* "*": as in a policy, every name and every address. Its range is all zero */
};

struct deny_list {
	struct denial **all;
	size_t count;
	struct denial *by_range; /* the subnets, and "*" */
	uint8_t *lengths;        /* of their prefixes, each once */
	size_t length_count;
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
		denial = denial->alike;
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

/* Whichever comes first in the list. */
static const struct denial *find_range(const struct deny_list *list, struct range range, uint16_t port,
                                       const struct denial *found) {
	const struct denial *denial;
	HASH_FIND(hh, list->by_range, &range, sizeof range, denial);
	for (; denial; denial = denial->alike)
		if (has_port(denial, port) && (!found || denial->place < found->place))
			found = denial;
	return found;
}

static const char *find_address(const struct deny_list *list, const struct address *given, uint16_t port) {
	if (!list)
		return NULL;
	const struct address address = address_unmapped(given);
	const struct denial *found = find_range(list, (struct range){ 0 }, port, NULL);
	EACH(bits, list->lengths, list->length_count)
		if (*bits <= range_single(&address).bits)
			found = find_range(list, range_of(&address, *bits), port, found);
	return found ? found->text : find_exact(list, address_text(&address).text, port);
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

static void add_under(struct denial **table, const void *key, size_t size, struct denial *denial) {
	struct denial *first;
	HASH_FIND(hh, *table, key, size, first);
	if (first) {
		denial->alike = first->alike;
		first->alike = denial;
	} else {
		HASH_ADD_KEYPTR(hh, *table, key, size, denial);
	}
}

static void add_range(struct deny_list *list, struct denial *denial) {
	if (!list->length_count || !memchr(list->lengths, denial->range.bits, list->length_count))
		*APPEND(list->lengths, list->length_count) = denial->range.bits;
	add_under(&list->by_range, &denial->range, sizeof denial->range, denial);
}

void deny_add(struct deny_list **list_at, const struct place *at, const char *text) {
	struct denial parsed = { 0 };
	const char *remedy = parse(text, &parsed);
	if (remedy) {
		report_error(at, remedy, "cannot deny \"%.80s\"", text);
		return;
	}
	struct deny_list *list = *list_at = *list_at ?: must_alloc(sizeof *list);
	struct denial *denial = *APPEND(list->all, list->count) = must_alloc(sizeof *denial);
	*denial = parsed;
	denial->text = must_copy(text);
	denial->place = list->count - 1;
	if (!denial->host || denial->everywhere)
		add_range(list, denial);
	if (denial->host && strchr(denial->host, '*'))
		pattern_index_add(&list->patterns, denial->host, denial->place);
	else if (denial->host)
		add_under(&list->by_host, denial->host, strlen(denial->host), denial);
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
	HASH_CLEAR(hh, list->by_range);
	EACH(denial, list->all, list->count) {
		free((*denial)->text);
		free((*denial)->host);
		free(*denial);
	}
	free(list->all);
	free(list->lengths);
	pattern_index_free(&list->patterns);
	free(list);
}
