/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The model's configuration, through the real reader. */
#include "model.h"
#include "policy/file.h"

/* The linker puts this in the place of file_read(). */
__typeof__(file_read) read_text_file __asm__("__wrap_file_read");
static const char *config_text, *policy_text;

bool read_text_file(const char *path, size_t most, const struct place *named_at, struct policy_file *out) {
	const char *text = named_at->path ? policy_text : config_text;
	(void)most;
	*out = (struct policy_file){ must_copy(path), must_copy(text), strlen(text) };
	return true;
}

static char *wrapped(const char *before, const char *text, const char *after) {
	return text ? must_format("%s%s%s", before, text, after) : must_copy("");
}

struct config *model_config(const struct settings *settings) {
	AUTO_FREE char *budget = wrapped("network_middlewares: {limit: {middleware: egwd, endpoints: "
	                                 "{include: ['**']}, config: {budget: {",
	                                 settings->budget, "}}}}\n");
	AUTO_FREE char *operators = wrapped("budgets: [{", settings->operators, "}]\n");
	AUTO_FREE char *nodes = wrapped(", budget: {", settings->nodes, "}");
	AUTO_FREE char *pools = wrapped("pools: {all: {", settings->pool, "}}\n");
	const char *member = settings->pool ? ", pool: all" : "";
	AUTO_FREE char *policy =
		must_format("network_policies: {r: {endpoints: [%s {host: a.example, port: 9000}, {host: "
	                    "b.example, port: 9000}, {host: '*.w.example', port: 9000}]}}\n%s",
	                    settings->more_endpoints ? settings->more_endpoints : "", budget);
	AUTO_FREE char *text =
		must_format("resolvers: [198.51.100.53]\n%s%s"
	                    "hosts: {a.example: [203.0.113.0], b.example: [203.0.113.1], "
	                    "x.w.example: [203.0.113.2], y.w.example: [203.0.113.3]}\n"
	                    "nodes: {box: {interface: sb0%s}}\n"
	                    "sandboxes: {s0: {node: box, addresses: [192.0.2.10], policy: p.yaml%s}, "
	                    "s1: {node: box, addresses: [192.0.2.11], policy: p.yaml%s}}\n",
	                    operators, pools, nodes, member, member);
	config_text = text;
	policy_text = policy;
	struct config *config = config_load("/c", &(struct report){ .to = stderr });
	config_text = policy_text = NULL;
	return must(config);
}
