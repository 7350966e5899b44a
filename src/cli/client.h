/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the commands that ask the daemon have in common. */
#pragma once

#include "cli/cli.h"
#include "control/client.h"

/* Says who is asking, and takes the name and reason from the arguments. */
json_t *request_new(const struct arguments *arguments);
/* Each prints what it is given, and returns the exit status. */
int client_explain_error(const char *socket_path, int error);
int client_print_reply(const json_t *reply);

/* Asks, and prints the reply. A `result` is handed over, if it is not NULL and the request succeeded. */
int client_ask(const struct arguments *arguments, const json_t *request, json_t **result);
