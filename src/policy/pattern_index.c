/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/pattern_index.h"

#include "base/hash.h"

#include <string.h>

/* The patterns that end in one way: ".example.com", or "" if their last label is not literal. */
struct pattern_index {
	UT_hash_handle hh;
	size_t *places, count;
};

static struct pattern_index *ending_in(struct pattern_index *index, const char *ending) {
	struct pattern_index *found;
	HASH_FIND_STR(index, ending, found);
	return found;
}

void pattern_index_add(struct pattern_index **index, const char *pattern, size_t place) {
	const char *last = pattern;
	for (const char *at = pattern; (at = strpbrk(at, "*?]")); at++)
		last = at;
	const char *ending = strchrnul(last, '.');
	struct pattern_index *alike = ending_in(*index, ending);
	if (!alike) {
		alike = must_alloc(sizeof *alike);
		HASH_ADD_KEYPTR(hh, *index, ending, strlen(ending), alike);
	}
	*APPEND(alike->places, alike->count) = place;
}

static size_t first_from(const struct pattern_index *alike, size_t from) {
	size_t low = 0, high = alike->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (alike->places[middle] < from)
			low = middle + 1;
		else
			high = middle;
	}
	return low < alike->count ? alike->places[low] : SIZE_MAX;
}

size_t pattern_index_next(struct pattern_index *index, const char *name, size_t from) {
	size_t first = SIZE_MAX;
	for (const char *ending = strchrnul(name, '.'); index; ending = strchrnul(ending + 1, '.')) {
		const struct pattern_index *alike = ending_in(index, ending);
		if (alike)
			first = MIN(first, first_from(alike, from));
		if (!*ending)
			break;
	}
	return first;
}

void pattern_index_free(struct pattern_index **index) {
	struct pattern_index *alike = *index;
	HASH_CLEAR(hh, *index);
	while (alike) {
		struct pattern_index *next = alike->hh.next;
		free(alike->places);
		free(alike);
		alike = next;
	}
}
