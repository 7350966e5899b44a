/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/call.h"

#include <stdlib.h>
#include <string.h>

void call_finish(struct call *call, int status, const char *format, ...) {
	FORMAT_ARGUMENTS(message, format);
	call->answer(call, json_pack("{siso}", "status", status, "message", json_text(message)));
}

/* Not looked up here: a name service may block. The client says who it is, and the kernel which user. */
void call_name_caller(struct call *call, unsigned uid) {
	const char *user = get_text(call->request, "user");
	snprintf(call->by, sizeof call->by, *user ? "%.40s (uid %u)" : "%suid %u", user, uid);
}

const char *call_subject(const struct call *call) {
	return get_text(call->request, "name");
}

bool call_asks(const struct call *call, const char *command) {
	return strcmp(get_text(call->request, "command"), command) == 0;
}

void call_return(struct call *call, json_t *result) {
	call->answer(call, json_pack("{siso}", "status", EXIT_SUCCESS, "result", result));
}
