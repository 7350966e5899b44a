/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/aliases.h"

#include "judge/requests.h"

struct alias {
	UT_hash_handle hh;
	LIST_HEAD(, sandbox) sandboxes;
	char name[];
};

static struct alias *find(const struct state *state, const char *name) {
	struct alias *alias;
	HASH_FIND_STR(state->aliases, name, alias);
	return alias;
}

const char *sandbox_alias(const struct sandbox *sandbox) {
	return sandbox->alias ? sandbox->alias->name : "";
}

struct sandbox *sandbox_called(const struct state *state, const char *name) {
	struct sandbox *named = sandbox_named(state, name);
	const struct alias *alias = named ? NULL : find(state, name);
	return alias && !LIST_NEXT(LIST_FIRST(&alias->sandboxes), of_alias) ? LIST_FIRST(&alias->sandboxes)
	                                                                    : named;
}

static void leave(struct state *state, struct sandbox *sandbox) {
	struct alias *alias = sandbox->alias;
	sandbox->alias = NULL;
	LIST_REMOVE(sandbox, of_alias);
	if (!LIST_EMPTY(&alias->sandboxes))
		return;
	HASH_DEL(state->aliases, alias);
	free(alias);
}

static void join(struct state *state, struct sandbox *sandbox, const char *name) {
	size_t length = strlen(name);
	struct alias *alias = find(state, name);
	if (!alias) {
		alias = must_alloc(sizeof *alias + length + 1);
		memcpy(alias->name, name, length + 1);
		HASH_ADD(hh, state->aliases, name, length, alias);
	}
	sandbox->alias = alias;
	LIST_INSERT_HEAD(&alias->sandboxes, sandbox, of_alias);
}

void alias_review(struct state *state, struct sandbox *sandbox) {
	const char *name = sandbox->config && *sandbox->config->alias ? sandbox->config->alias
	                   : sandbox->requests                        ? sandbox->requests->alias
	                                                              : "";
	if (strcmp(name, sandbox_alias(sandbox)) == 0)
		return;
	if (sandbox->alias)
		leave(state, sandbox);
	if (*name)
		join(state, sandbox, name);
}
