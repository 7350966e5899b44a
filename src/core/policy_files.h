/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The files behind attached sandboxes' policies. Each of an attach request's `policies` has:
 *
 *   base64  the text that is in force
 *   path    where it was read
 *   name    what the operator called it; with `named`, a policy's name, which may come to mean another file
 *   owner   the uid that the file had
 *   piped   there is no file to read again
 *
 * Format 1 has only the first two. A request has `stale`, the cause, while one of its files cannot be read.
 */
#pragma once

#include "base/json.h"
#include "policy/config.h"

/*
 * Reads each file once, and returns {NAME: request} for the attachments that differ now. A faulty policy is
 * reported as an error, and returned too. It changes none of `attachments`, so it may run on any thread.
 */
json_t *policy_files_read(json_t *attachments, const struct config *config, struct report *report);
