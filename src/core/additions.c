/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/additions.h"

#include "core/containers.h"
#include "policy/address_class.h"
#include "policy/uniqueness.h"

#include <sodium.h>

/* The caller frees the array. */
static const char **texts_of(const json_t *request, const char *key, size_t *count) {
	const char **texts = NULL;
	JSON_EACH(text, json_object_get(request, key))
		*APPEND(texts, *count) = json_string_value(text) ?: "";
	return texts;
}

static void files_free(struct policy_file *files, size_t count) {
	EACH(file, files, count)
		free(file->text);
	free(files);
}

/* They are in base64, since a policy need not be UTF-8. Returns false if one is not. */
static bool decode_policies(const json_t *request, struct policy_file **files, size_t *count) {
	bool sound = true;
	JSON_EACH(policy, json_object_get(request, "policies")) {
		const char *encoded = get_text(policy, "base64");
		struct policy_file *file = APPEND(*files, *count);
		*file = (struct policy_file){ .path = (char *)get_text(policy, "path"),
			                      .text = must_alloc(strlen(encoded) + 1) };
		sound &= sodium_base642bin((uint8_t *)file->text, strlen(encoded), encoded, strlen(encoded),
		                           NULL, &file->size, NULL, sodium_base64_VARIANT_ORIGINAL) == 0;
	}
	return sound;
}

struct policy *policy_of_request(const json_t *request, struct report *report) {
	struct policy_file *files = NULL;
	size_t count = 0;
	struct policy *policy = NULL;
	if (decode_policies(request, &files, &count))
		policy = policy_parse(files, count, report);
	else
		report_error(&(struct place){ report, .path = "the request" }, "send it in base64",
		             "a policy is malformed");
	files_free(files, count);
	return policy;
}

const struct sandbox_config *add_attachment(struct config *config, const json_t *request, bool stored,
                                            struct policy **parsed, struct report *report) {
	const char *node = get_text(request, "node"), *interface = get_text(request, "interface");
	struct attachment attachment = { .name = get_text(request, "name"),
		                         .node = *node ? node : NULL,
		                         .interface = *interface ? interface : NULL };
	AUTO_FREE struct address *addresses = NULL;
	AUTO_FREE const char **lifelines = texts_of(request, "lifelines", &attachment.lifeline_count);
	AUTO_FREE const char **deny = texts_of(request, "deny", &attachment.deny_count);
	AUTO_FREE const char **names =
		must_alloc((json_array_size(json_object_get(request, "policies")) + 1) * sizeof *names);
	attachment.lifelines = lifelines;
	attachment.deny = deny;
	attachment.policy_names = names;
	attachment.supervised = json_is_true(json_object_get(request, "supervised"));
	attachment.stored = stored;
	attachment.pool = *get_text(request, "pool") ? get_text(request, "pool") : NULL;
	attachment.alias = get_text(request, "alias");
	bool sound = true;
	AUTO_FREE const char **subnets = NULL;
	JSON_EACH(address, json_object_get(request, "addresses")) {
		const char *text = json_string_value(address) ?: "";
		if (strchr(text, '/'))
			*APPEND(subnets, attachment.subnet_count) = text;
		else
			sound &= address_parse(text, APPEND(addresses, attachment.address_count));
	}
	attachment.subnets = subnets;
	JSON_EACH(policy, json_object_get(request, "policies"))
		names[attachment.file_count++] =
			get_text(policy, *get_text(policy, "name") ? "name" : "path");
	struct policy_file *files = NULL;
	size_t decoded = 0;
	attachment.parsed = parsed && *parsed && attachment.file_count ? parsed : NULL;
	sound &= attachment.parsed || decode_policies(request, &files, &decoded);
	attachment.addresses = addresses;
	attachment.files = attachment.parsed ? (*parsed)->files : files;
	attachment.fault = *get_text(request, "fault") ? get_text(request, "fault") : NULL;
	attachment.container = sound ? container_from(json_object_get(request, "container")) : NULL;
	const struct sandbox_config *attached = sound ? config_attach(config, &attachment, report) : NULL;
	if (!sound) {
		if (report->to)
			fputs("error: an address or a policy in the request is malformed\n", report->to);
		report->errors++;
	}
	files_free(files, decoded);
	return attached;
}

static bool take_address(const json_t *text, struct address *out) {
	if (!json_is_string(text) || !address_parse(json_string_value(text), out))
		return false;
	*out = address_unmapped(out);
	return true;
}

struct joining joining_from(const char *name, const json_t *node) {
	struct joining joining = { .name = name,
		                   .interface = get_text(node, "interface"),
		                   .shared = json_is_true(json_object_get(node, "shared")),
		                   .unlabelled = json_is_true(json_object_get(node, "unlabelled")) };
	JSON_EACH(address, json_object_get(node, "addresses"))
		if (joining.address_count < COUNT(joining.addresses))
			joining.address_count +=
				take_address(address, &joining.addresses[joining.address_count]);
	return joining;
}

json_t *exempt_only(struct config *config, json_t *addresses) {
	json_t *exempted = must(json_array());
	struct address address;
	config_clear_exemptions(config);
	JSON_EACH(text, addresses)
		if (take_address(text, &address) && config_exempt(config, &address))
			json_array_append(exempted, text);
	return exempted;
}

void list_dedicated_links(struct cluster_config *cluster, const json_t *decided) {
	cluster->dedicated_link_count = 0;
	free(cluster->dedicated_links);
	cluster->dedicated_links = NULL;
	for (char **name = cluster->links; *name; name++)
		if (json_is_true(json_object_get(decided, *name)))
			text_copy(APPEND(cluster->dedicated_links, cluster->dedicated_link_count)->name,
			          IFNAMSIZ, *name);
}

void list_services(struct cluster_config *cluster, json_t *lifelines) {
	cluster_clear_services(cluster);
	JSON_EACH(lifeline, lifelines)
		*APPEND(cluster->services, cluster->service_count) =
			must_copy(json_string_value(lifeline) ?: "");
}

static void report_misfit(const struct config *config, struct report *report, const char *what,
                          const char *name) {
	fprintf(report->to, "%s: error: %s %s no longer fits\n  fix: undo that change, or `egwd detach %s`\n",
	        config->path, what, name, name);
}

static void take_cluster_facts(const json_t *facts, struct config *config) {
	list_dedicated_links(config->cluster, json_object_get(facts, "cluster.links"));
	list_services(config->cluster, json_object_get(facts, "cluster.lifelines"));
	json_decref(exempt_only(config, json_object_get(facts, "cluster.exempt")));
}

static void attach_again(struct config *config, const char *name, const json_t *request,
                         struct report *report) {
	if (!add_attachment(config, request, true, NULL, report))
		report_misfit(config, report, "the attached sandbox", name);
}

void additions_extend(const json_t *facts, json_t *attachments, struct config *config,
                      struct report *report) {
	const char *name;
	json_t *added;
	if (config->cluster) {
		json_object_foreach(json_object_get(facts, "cluster.nodes"), name, added) {
			const struct joining joining = joining_from(name, added);
			if (!claimed_node(config, name) && !config_join(config, &joining, report))
				report_misfit(config, report, "the cluster's node", name);
		}
		take_cluster_facts(facts, config);
	}
	json_object_foreach(attachments, name, added)
		attach_again(config, name, added, report);
}

json_t *additions_copy_facts(const struct saver *saver) {
	static const char *const keys[] = { "cluster.nodes", "cluster.links", "cluster.lifelines",
		                            "cluster.exempt" };
	json_t *facts = must(json_object());
	EACH(key, keys, COUNT(keys))
		json_object_set_new(facts, *key, json_deep_copy(json_object_get(saver->facts, *key)));
	return facts;
}

bool additions_have_same_nodes(const struct saver *saver, const json_t *facts) {
	json_t *then = json_object_get(facts, "cluster.nodes"),
	       *now = json_object_get(saver->facts, "cluster.nodes");
	return then == now || json_equal(then, now);
}

void additions_catch_up(const struct saver *saver, struct config *config, struct report *report) {
	const char *name;
	json_t *mark;
	for (size_t i = json_object_size(saver->edited) ? config->sandbox_count : 0; i-- > 0;)
		if (config->sandboxes[i]->attached &&
		    json_object_get(saver->edited, config->sandboxes[i]->name))
			config_detach(config, config->sandboxes[i]);
	if (config->cluster)
		take_cluster_facts(saver->facts, config);
	json_object_foreach(saver->edited, name, mark)
		if (json_object_get(saver->attachments, name))
			attach_again(config, name, json_object_get(saver->attachments, name), report);
}

bool cluster_lacks_label(const struct saver *saver, const char *node) {
	const struct node_config *config = claimed_node(saver->state->config, node);
	const json_t *known = json_object_get(json_object_get(saver->facts, "cluster.nodes"), node);
	return config && config->joined && json_is_true(json_object_get(known, "unlabelled"));
}

json_t *cluster_record(const struct saver *saver, const char *name) {
	AUTO_FREE char *key = must_format(RECORD_PREFIX "%s", name);
	return json_object_get(saver->facts, key);
}

json_t *cluster_steps(const struct saver *saver, const char *name) {
	return json_object_get(json_object_get(cluster_record(saver, name), "job"), "steps");
}
