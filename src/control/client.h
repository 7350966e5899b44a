/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The client's side of the control socket. */
#pragma once

#include "base/json.h"
#include "policy/config.h"

#define PATIENCE_SECONDS 30

/* Appends a file to the "policies" of a request to attach. */
void request_add_policy(json_t *policies, const char *path, const struct policy_file *file);

/* Returns 0 or -errno. */
int client_exchange(const char *socket_path, const json_t *request, json_t **reply);
/* The same for a status, which comes a page at a time so as not to hold up verdicts. */
int client_exchange_pages(const char *socket_path, const json_t *request, json_t **reply);
bool client_found_no_daemon(int error);
