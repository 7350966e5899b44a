/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Typed readers of a document's values. Each reports what is wrong and lets the caller go on, so that one run
 * shows every fault. Given NULL for an absent value, they do nothing and report nothing. `what` names the
 * value in messages. Keys and choices match in any letter case.
 */
#pragma once

#include "policy/document.h"
#include "policy/spelling.h"

const struct entry *map_find(const struct value *map, const char *key);
const struct value *map_get(const struct value *map, const char *key);
const struct value *map_need(const struct value *map, const char *key, const char *what, const char *remedy);
bool is_given(const struct value *value); /* neither absent nor null */

/* Whether it is a map. A null passes for an empty one. */
bool read_map(const struct value *value, const char *what);
/* Also checks the keys. An unknown one goes to `on_unknown`, or without that is an error. */
typedef void unknown_key_fn(const struct entry *entry, const char *const *known);
bool read_keys(const struct value *value, const char *what, const char *const *known,
               unknown_key_fn *on_unknown);

/* The number of items. A null passes for an empty list, and a lone scalar for a list of one. */
size_t read_list(const struct value *value, const char *what, size_t most);
const struct value *list_item(const struct value *list, size_t index);

const char *read_text(const struct value *value, const char *what); /* NULL on a fault; never empty */
char *read_word(const struct value *value, const char *what);       /* a copy, trimmed, in lower case */
int read_choice(const struct value *value, const char *what, const char *const *choices, int otherwise);
bool read_flag(const struct value *value, const char *what);
uint64_t read_number(const struct value *value, const char *what, uint64_t least, uint64_t most,
                     uint64_t otherwise);
bool read_address(const struct value *value, struct address *out); /* undoes IPv4 mapping */
