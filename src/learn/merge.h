/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Adds what was learned to a policy that somebody may have edited. Text is only ever inserted. */
#pragma once

#include "learn/observed.h"
#include "policy/policy.h"

/*
 * `out` takes the file's new bytes, and `added` the new endpoints in words, or NULL; the caller frees both.
 * Returns false once it has said why it cannot.
 */
bool merge_policy(const struct observed *observed, const struct policy_file *file, struct policy_file *out,
                  char **added);
