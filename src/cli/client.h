/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The client's side of the control socket. */
#pragma once

#include "cli/cli.h"

/* Says who is asking, and takes the name and reason from the arguments. */
json_t *request_new(const struct arguments *arguments);
/* Appends a file to the "policies" of a request to attach. */
void request_add_policy(json_t *policies, const char *path, const struct policy_file *file);

/* Returns 0 or -errno. */
int client_exchange(const char *socket_path, const json_t *request, json_t **reply);
/* The same for a status, which comes a page at a time so as not to hold up verdicts. */
int client_exchange_pages(const char *socket_path, const json_t *request, json_t **reply);
bool client_found_no_daemon(int error);
/* Each prints what it is given, and returns the exit status. */
int client_explain_error(const char *socket_path, int error);
int client_print_reply(const json_t *reply);

/* All of the above. A `result` is handed over, if it is not NULL and the request succeeded. */
int client_ask(const struct arguments *arguments, const json_t *request, json_t **result);
