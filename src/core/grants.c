/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/grants.h"

#include "base/name.h"
#include "core/grant_status.h"
#include "enforce/reviews.h"
#include "judge/aliases.h"
#include "judge/containment.h"
#include "judge/grants.h"
#include "judge/pending.h"
#include "policy/address_class.h"
#include "policy/deny.h"
#include "policy/pattern.h"

#define LIST_PAGE 256

/* `by` and `reason` are of whoever acts now, or else of the grant. */
static void tell_of(struct core *core, const char *what, const struct grant *grant, const struct call *call) {
	struct event_line event = event_begin(what, grant->sandbox, unix_time());
	line_text(&event.line, "host", grant->host);
	if (grant->port)
		line_number(&event.line, "port", grant->port);
	if (grant->bytes) {
		line_number(&event.line, "bytes", grant->bytes);
		line_number(&event.line, "used", grant->used);
	}
	line_number(&event.line, "until", grant->until);
	line_number(&event.line, "seconds_left", grant_seconds_left(&core->state, grant));
	line_text(&event.line, "by", call ? call->by : grant->by);
	line_text(&event.line, "reason", call ? get_text(call->request, "reason") : grant->reason);
	log_event(&core->log, &event, WEIGHT_NOTICE);
}

/* So that the event has all that was sent. */
static void end_and_tell(struct core *core, const char *what, struct grant *grant, const struct call *call) {
	leases_withdraw(&core->state, &grant->sandbox, 1);
	tell_of(core, what, grant, call);
	grant_end(&core->state, grant);
}

void grants_tick(struct core *core) {
	for (struct grant *grant; (grant = grant_next_due(&core->state));) {
		struct sandbox *sandbox = grant->sandbox;
		if (grant->until_ms <= core->state.now_ms) {
			end_and_tell(core, "grant_expired", grant, NULL);
		} else {
			grant_spend(&core->state, grant);
			tell_of(core, "grant_spent", grant, NULL);
		}
		reviews_begin(&core->enforcer, &sandbox, 1);
	}
}

/* NULL once the call has been answered. */
static struct sandbox *find_subject(struct core *core, struct call *call) {
	struct sandbox *sandbox = sandbox_called(&core->state, call_subject(call));
	if (sandbox && (sandbox_is_known(sandbox) || !TAILQ_EMPTY(&sandbox->grants)))
		return sandbox;
	call_finish(call, EXIT_FAILURE,
	            "there is no sandbox or node named \"%.63s\"\n  fix: `egwd status` lists them",
	            call_subject(call));
	return NULL;
}

/* False once the call has been answered. */
static bool read_target(struct call *call, struct grant *terms) {
	const char *text = get_text(call->request, "host");
	const char *remedy = pattern_parse(text, PATTERN_NAME, terms->host);
	if (remedy && strchr(text, ':'))
		remedy = pattern_parse_with_port(text, PATTERN_NAME, terms->host, &terms->port);
	if (!remedy && !host_is_grantable(terms->host))
		remedy = "start a name with a letter or a digit";
	if (remedy)
		call_finish(call, EXIT_USAGE, "\"%.80s\" is not a valid host\n  fix: %s", text, remedy);
	return !remedy;
}

static bool loses_its_bound(const struct config *config, const struct sandbox_config *sandbox,
                            const char *host) {
	return sandbox && !budgets_limit_name(config, sandbox, host) &&
	       !bound_of_sandbox(config, sandbox, DAY_MS).reason;
}

/* Why it cannot be granted, to be freed; or NULL. */
static char *obstacle_to(const struct core *core, const struct sandbox *sandbox, const struct grant *terms) {
	struct address literal;
	const struct address *address = address_parse(terms->host, &literal) ? &literal : NULL;
	const char *denial = denied_by(config_of(&core->state, sandbox), sandbox->config, terms->host,
	                               address, terms->port);
	if (denial)
		return must_format("`deny` has \"%s\", and no grant overrides that", denial);
	if (address && address_class_of(address) == ADDRESS_CLASS_NEVER)
		return must_copy("no sandbox may reach that address");
	if (port_is_control_plane(terms->port) || terms->port == DNS_PORT)
		return must_format("no grant opens port %u", terms->port);
	if (core->config->of_exec && name_is_loopback(terms->host) && !terms->bytes)
		return must_copy("an exec opens ports on loopback only as it starts\n  fix: add the port to "
		                 "its policy, and run it again");
	if (sandbox_is_closed(sandbox->config))
		return must_format("%s is closed\n  fix: mend its policy first", sandbox->name);
	if (!sandbox->config && !(sandbox->requests && terms->bytes))
		return must_format("egwd does not govern the packets of %s", sandbox->name);
	if (loses_its_bound(config_of(&core->state, sandbox), sandbox->config, terms->host))
		return must_format("no budget would limit it, so %s would lose its bound\n  fix: set "
		                   "default_budget in %s, and reload",
		                   sandbox->name, core->config->path);
	return NULL;
}

static void write_ceilings(FILE *to, const struct config *config, const struct grant *grant) {
	const struct sandbox_config *sandbox = grant->sandbox->config;
	EACH_BIT(index, budgets_covering(config, sandbox, grant->host)) {
		const struct budget *budget = budget_at(config, sandbox, index);
		for (enum limit limit = 0; limit_counts_bytes(limit) && is_ceiling(config, budget); limit++)
			if (budget->limits[limit] && budget->on_exceed != ON_EXCEED_FINDING)
				fprintf(to, "\n  %s still applies: %s (%s), then %s", budget->name,
				        size_text(budget->limits[limit]).text, limit_key(limit),
				        on_exceed_key(budget->on_exceed));
	}
}

/* What was granted, and what may yet stand in the way. */
static char *outcome_of(const struct core *core, const struct grant *grant) {
	const struct sandbox *sandbox = grant->sandbox;
	char *text = NULL;
	size_t size;
	FILE *to = must(open_memstream(&text, &size));
	fprintf(to, "%s may ", sandbox->name);
	if (grant->bytes)
		fprintf(to, "send %s more to %s", size_text(grant->bytes).text, grant->host);
	else
		fprintf(to, "reach %s", grant->host);
	if (grant->allows && grant->port)
		fprintf(to, " on port %u", grant->port);
	else if (grant->allows)
		fputs(" on any port", to);
	fprintf(to, " for %s", duration_text(grant_seconds_left(&core->state, grant)).text);
	if (grant->bytes)
		write_ceilings(to, config_of(&core->state, grant->sandbox), grant);
	if (sandbox->node && containment_refusal(sandbox) == REASON_NODE_CUT)
		fprintf(to, "\n  nothing leaves until: egwd restore %s", sandbox->node->name);
	else if (containment_refusal(sandbox))
		fprintf(to, "\n  it is still quarantined; to lift that: egwd release %s", sandbox->name);
	if (grant->allows && sandbox->config->lifelines)
		fputs("\n  its OpenShell policy must allow the host too", to);
	fclose(to);
	return text;
}

static void confirm(struct core *core, struct call *call, const char *fault) {
	const char *outcome = get_text(call->request, "outcome");
	(void)core;
	if (fault)
		call_finish(call, EXIT_FAILURE, "%s\n  but that is not saved yet: %s", outcome, fault);
	else
		call_finish(call, EXIT_SUCCESS, "%s", outcome);
}

static void apply_and_confirm(struct core *core, struct call *call, struct sandbox *sandbox,
                              const char *outcome) {
	reviews_begin(&core->enforcer, &sandbox, 1);
	put_text(call->request, "outcome", outcome);
	core_after_changes(core, call, confirm);
}

void serve_grant(struct core *core, struct call *call) {
	uint64_t for_ms = get_number(call->request, "for_ms");
	struct grant terms = { .until_ms = core->state.now_ms + for_ms,
		               .until = (uint64_t)unix_time() + for_ms / SECOND_MS,
		               .by = call->by,
		               .reason = (char *)get_text(call->request, "reason"),
		               .bytes = get_number(call->request, "bytes") };
	if (for_ms < SECOND_MS || for_ms > GRANT_MAX_MS || terms.bytes > LIMIT_MAX) {
		call_finish(call, EXIT_USAGE, "a grant lasts from a second to %s, and has at most %s",
		            duration_text(GRANT_MAX_MS / SECOND_MS).text, size_text(LIMIT_MAX).text);
		return;
	}
	struct sandbox *sandbox = read_target(call, &terms) ? find_subject(core, call) : NULL;
	if (!sandbox)
		return;
	AUTO_FREE char *obstacle = obstacle_to(core, sandbox, &terms);
	const struct grant *grant = obstacle ? NULL : grant_add(&core->state, sandbox, terms);
	if (!grant) {
		call_finish(call, EXIT_FAILURE, "cannot grant %s: %s", terms.host,
		            obstacle ? obstacle
		                     : "the sandbox has too many grants\n  fix: revoke some, or add their "
		                       "hosts to its policy");
		return;
	}
	pending_forget(&core->state, sandbox, grant->bytes ? grant->host : NULL);
	tell_of(core, "grant", grant, call);
	AUTO_FREE char *outcome = outcome_of(core, grant);
	apply_and_confirm(core, call, sandbox, outcome);
}

void serve_revoke(struct core *core, struct call *call) {
	struct grant terms = { 0 };
	struct sandbox *sandbox = read_target(call, &terms) ? find_subject(core, call) : NULL;
	const char *target = get_text(call->request, "host");
	bool found = false;
	if (!sandbox)
		return;
	TAILQ_EACH_SAFE(grant, &sandbox->grants, of_sandbox)
		if (strcmp(grant->host, terms.host) == 0 && (!terms.port || grant->port == terms.port)) {
			end_and_tell(core, "revoke", grant, call);
			found = true;
		}
	if (!found) {
		call_finish(call, EXIT_FAILURE, "%s has no grant for %s\n  fix: `egwd status %s` lists them",
		            sandbox->name, target, sandbox->name);
		return;
	}
	AUTO_FREE char *outcome = must_format("%s no longer has a grant for %s", sandbox->name, target);
	apply_and_confirm(core, call, sandbox, outcome);
}

static void append_pending(json_t *list, const struct state *state, const struct sandbox *sandbox) {
	const struct pending *entry;
	uint64_t now = (uint64_t)unix_time();
	TAILQ_FOREACH(entry, &sandbox->pending, link) {
		if (!pending_holds(state, sandbox, entry))
			continue;
		json_t *out = append_object(list);
		put_text(out, "sandbox", sandbox->name);
		put_text(out, "alias", sandbox_alias(sandbox));
		put_text(out, "host", entry->host);
		if (entry->port) {
			put_number(out, "port", entry->port);
			put_address(out, "address", &entry->address);
		}
		if (entry->bytes)
			put_number(out, "bytes", entry->bytes);
		put_text(out, "reason_code", reason_code(entry->reason));
		put_number(out, "count", entry->lookups + entry->connections);
		put_number(out, "lookups", entry->lookups);
		put_number(out, "connections", entry->connections);
		put_number(out, "first", now - (state->now_ms - entry->first_ms) / SECOND_MS);
		put_number(out, "last", now - (state->now_ms - entry->last_ms) / SECOND_MS);
	}
}

static void serve_list(struct core *core, struct call *call, const char *key,
                       void (*append)(json_t *, const struct state *, const struct sandbox *)) {
	const char *from = get_text(call->request, "page");
	bool one = *call_subject(call);
	const struct sandbox *sandbox = one     ? find_subject(core, call)
	                                : *from ? sandbox_named(&core->state, from)
	                                        : core->state.sandboxes;
	if (!sandbox && !one && *from)
		call_finish(call, EXIT_FAILURE, "the list changed while it was read; try again");
	if (!sandbox && (one || *from))
		return;
	json_t *result = must(json_object()), *list = put_array(result, key);
	for (size_t count = 0; sandbox && count < LIST_PAGE && json_array_size(list) < LIST_PAGE; count++) {
		append(list, &core->state, sandbox);
		sandbox = one ? NULL : sandbox->hh.next;
	}
	put_text(result, "next", sandbox ? sandbox->name : NULL);
	call_return(call, result);
}

void serve_grants(struct core *core, struct call *call) {
	serve_list(core, call, "grants", grants_append);
}

void serve_pending(struct core *core, struct call *call) {
	serve_list(core, call, "pending", append_pending);
}
