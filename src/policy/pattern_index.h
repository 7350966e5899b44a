/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finds the few patterns in a long list that could match a name, by the labels after their last wildcard. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct pattern_index;

/* Add them in the order of their places. The pattern must outlive the index, which starts as NULL. */
void pattern_index_add(struct pattern_index **index, const char *pattern, size_t place);
/* The first place from `from` on whose pattern could match, or SIZE_MAX. */
size_t pattern_index_next(struct pattern_index *index, const char *name, size_t from);
void pattern_index_free(struct pattern_index **index);

#define EACH_CANDIDATE(place, index, name)                                                                   \
	for (size_t place = pattern_index_next(index, name, 0); (place) != SIZE_MAX;                         \
	     (place) = pattern_index_next(index, name, (place) + 1))
