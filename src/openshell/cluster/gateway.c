/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/gateway.h"

#include "base/child.h"
#include "openshell/cluster/digest.h"
#include "openshell/cluster/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define OUTPUT_SIZE (16 * MIB)
#define COMPLAINT_SIZE 2048
#define LIMIT_MS (90 * SECOND_MS)
#define PAGES 10000

/* A file that cannot grow, so that neither can the child's output. */
static int open_capture(void) {
	int fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd >= 0 && (ftruncate(fd, OUTPUT_SIZE) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0))
		release_fd(&fd);
	return fd;
}

static char *captured(int fd, size_t most) {
	size_t size = MIN((size_t)lseek(fd, 0, SEEK_CUR), most);
	char *text = must_alloc(size + 1);
	if (pread(fd, text, size, 0) < 0)
		*text = '\0';
	return text;
}

static char *describe(const struct gateway_call *call, int status, int error_fd) {
	AUTO_FREE char *said = captured(error_fd, COMPLAINT_SIZE), *complaint = output_complaint(said);
	AUTO_FREE char *cause = status == -ETIMEDOUT ? must_copy("no answer in time")
	                        : status < 0         ? must_copy(strerror(-status))
	                                             : must_format("exit status %d: %s", status, complaint);
	const char *const *words = call->arguments;
	return must_format("openshell %s%s%s: %s", words[0], words[1] ? " " : "", words[1] ? words[1] : "",
	                   cause);
}

char *gateway_run(const struct cluster_config *config, struct gateway_call call, char **output) {
	AUTO_FD int output_fd = open_capture();
	AUTO_FD int error_fd = open_capture();
	if (output_fd < 0 || error_fd < 0)
		return must_format("cannot run openshell: %m");
	AUTO_FREE char *workspace =
		call.workspace ? must_format("OPENSHELL_WORKSPACE=%s", call.workspace) : NULL;
	AUTO_FREE const char **argv = NULL;
	size_t count = 0;
	*APPEND(argv, count) = "env";
	*APPEND(argv, count) = "NO_COLOR=1";
	/* Otherwise each of many calls at once would start a thread for each core. */
	*APPEND(argv, count) = "TOKIO_WORKER_THREADS=2";
	if (workspace)
		*APPEND(argv, count) = workspace;
	*APPEND(argv, count) = config->openshell;
	for (const char *const *argument = call.arguments; *argument; argument++)
		*APPEND(argv, count) = *argument;
	*APPEND(argv, count) = NULL;
	int status = child_run_apart(argv, call.input ? call.input : "", output_fd, error_fd,
	                             call.limit_ms ? call.limit_ms : LIMIT_MS);
	if (status)
		return describe(&call, status, error_fd);
	if (output)
		*output = captured(output_fd, OUTPUT_SIZE);
	return NULL;
}

char *gateway_read(const struct cluster_config *config, struct gateway_call call, json_t **output) {
	AUTO_FREE char *text = NULL;
	char *fault = gateway_run(config, call, &text);
	if (fault)
		return fault;
	*output = output_json(text);
	return *output ? NULL
	               : must_format("openshell %s %s: its output is not JSON", call.arguments[0],
	                             call.arguments[1]);
}

static void take_sandbox(json_t *listing, const json_t *sandbox) {
	if (!is_plain_name(get_text(sandbox, "id"), NAME_SIZE) ||
	    !is_plain_name(get_text(sandbox, "name"), HOST_SIZE))
		return;
	json_t *entry = put_object(listing, get_text(sandbox, "id")), *version = put_array(entry, "version");
	put_text(entry, "name", get_text(sandbox, "name"));
	put_text(entry, "workspace", get_text(sandbox, "workspace"));
	put_text(entry, "phase", get_text(sandbox, "phase"));
	json_array_append(version, json_object_get(sandbox, "current_policy_version"));
	json_array_append(version, json_object_get(sandbox, "resource_version"));
}

char *gateway_check_version(const struct cluster_config *config) {
	AUTO_FREE char *text = NULL;
	AUTO_FREE char *fault =
		gateway_run(config, (struct gateway_call){ .arguments = WORDS("status") }, &text);
	if (fault)
		return NULL;
	AUTO_FREE char *version = output_version(text);
	if (!version)
		return must_copy("`openshell status` does not give it");
	return version_is_supported(version)
	               ? NULL
	               : must_format("it is %.40s, and egwd supports " SUPPORTED_VERSIONS, version);
}

char *gateway_list(const struct cluster_config *config, json_t **listing) {
	AUTO_JSON json_t *all = must(json_object());
	AUTO_FREE char *token = must_copy("");
	for (int pages = 0; pages < PAGES && json_object_size(all) <= CONFIG_SANDBOXES; pages++) {
		AUTO_JSON json_t *page = NULL;
		const struct gateway_call call = {
			.arguments = WORDS("sandbox", "list", "-o", "json", "--all-workspaces",
			                   *token ? "--page-token" : NULL, token)
		};
		char *fault = gateway_read(config, call, &page);
		if (fault)
			return fault;
		/* Taken for an empty list, this would make every sandbox seem deleted. */
		if (!json_is_array(json_object_get(page, "sandboxes")))
			return must_copy("openshell sandbox list: its output has no \"sandboxes\"");
		JSON_EACH(sandbox, json_object_get(page, "sandboxes"))
			take_sandbox(all, sandbox);
		free(token);
		token = must_copy(get_text(page, "next_page_token"));
		if (!*token) {
			*listing = json_incref(all);
			return NULL;
		}
	}
	return must_copy("openshell sandbox list: the list does not end");
}
