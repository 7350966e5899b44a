/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a record to an OpenShell policy under which the same work passes. Warnings go to stderr. */
#pragma once

#include "learn/observed.h"
#include "policy/document.h"

/* A policy to add to. */
struct draft_base {
	const struct policy *policy;
	const char *text;                        /* in UTF-8 */
	const struct value *rules, *middlewares; /* either may be NULL */
};

/* What the base lacks, as YAML with no indentation. Either text may be empty. */
struct draft {
	char *rules, *middlewares;
	char *endpoints; /* in words; NULL if there are none */
	size_t endpoint_count, budget_count;
};

/* `base` may be NULL. */
struct draft draft_additions(const struct observed *observed, const struct draft_base *base);
void draft_release(struct draft *draft);
/* Writes each line of the text behind that many spaces. */
void write_indented(const char *text, size_t indent, const char *newline, FILE *to);

/* A whole file. The caller frees it. */
char *draft_policy(const struct observed *observed);
