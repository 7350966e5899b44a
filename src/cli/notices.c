/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/notices.h"

#include "base/escape.h"
#include "cli/events.h"
#include "judge/state.h"
#include "policy/pattern.h"

#include <inttypes.h>
#include <termios.h>
#include <unistd.h>

#define EVERY_MS (5 * SECOND_MS)
#define BURST 10
#define AGAIN_AFTER_MS (5 * MINUTE_MS)
#define NOTICES_KEPT 1024 /* of each rank */
#define SUMMARY_LINES 20

enum rank { RANK_REFUSAL, RANK_WARNING, RANK_QUARANTINE };

struct notice {
	UT_hash_handle hh;
	enum rank rank;
	char *text; /* the latest */
	uint64_t again_ms;
	char key[];
};

/* The command shares the terminal. It may have made it raw, and must not get between a line and its hint. */
static void say_with_hint(const char *text, const char *hint) {
	AUTO_FREE char *shown = escape_text(text, false);
	AUTO_FREE char *hint_shown = escape_text(hint ?: "", false);
	struct termios terminal;
	bool raw = tcgetattr(STDERR_FILENO, &terminal) == 0 && !(terminal.c_oflag & OPOST);
	const char *end = raw ? "\r\n" : "\n";
	fprintf(stderr, "egwd: %s%s%s%s", shown, end, hint_shown, hint ? end : "");
}

static void say(const char *format, ...) PRINTF(1, 2);
static void say(const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	say_with_hint(text, NULL);
}

static bool is(const json_t *event, const char *name) {
	return strcmp(get_text(event, "event"), name) == 0;
}

/* NULL if there is no room for it. Refusals, which the command chooses, leave room for the rest. */
static struct notice *record(struct notices *notices, enum rank rank, const char *key, const char *text) {
	struct notice *notice;
	HASH_FIND_STR(notices->all, key, notice);
	if (!notice && HASH_COUNT(notices->all) >= NOTICES_KEPT * (rank + 1U)) {
		notices->left_out += rank != RANK_REFUSAL;
		return NULL;
	}
	if (!notice) {
		notice = must_alloc(sizeof *notice + strlen(key) + 1);
		memcpy(notice->key, key, strlen(key));
		notice->rank = rank;
		HASH_ADD_STR(notices->all, key, notice);
	}
	free(notice->text);
	notice->text = must_copy(text);
	return notice;
}

/* A flood of refusals leaves half of the burst to the warnings. */
static bool is_due(struct notices *notices, enum rank rank, struct notice *notice, uint64_t now_ms) {
	if (notices->quiet || (notice && now_ms < notice->again_ms))
		return false;
	if (notices->quiet_until_ms >= now_ms + (rank + 1U) * BURST * EVERY_MS) {
		if (!notices->holding_back)
			say("too much to show here; see: egwd log --sandbox %s", notices->name);
		notices->holding_back = true;
		return false;
	}
	notices->holding_back &= notices->quiet_until_ms > now_ms;
	notices->quiet_until_ms = MAX(notices->quiet_until_ms, now_ms) + EVERY_MS;
	if (notice)
		notice->again_ms = now_ms + AGAIN_AFTER_MS;
	return true;
}

/* The host goes into a command that somebody may paste, so it must be a plain name. */
static bool read_plain_host(const json_t *event, char host[static HOST_SIZE]) {
	return !pattern_parse(get_text(event, "host"), PATTERN_NAME, host) && *host != '-' &&
	       !strchr(host, ':');
}

/* The caller frees it. NULL if no grant would help. */
static char *grant_hint(const struct notices *notices, const json_t *event) {
	const char *code = get_text(event, "reason_code");
	char host[HOST_SIZE], port[8] = "";
	if ((strcmp(code, reason_code(REASON_HOST_NOT_ALLOWED)) != 0 &&
	     strcmp(code, reason_code(REASON_PORT_NOT_ALLOWED)) != 0) ||
	    !read_plain_host(event, host))
		return NULL;
	if (is(event, "flow"))
		snprintf(port, sizeof port, ":%u", (uint16_t)get_number(event, "port"));
	return must_format("  to allow it: sudo egwd grant %s %s%s", notices->name, host, port);
}

static void take_refusal(struct notices *notices, const json_t *event, uint64_t now_ms) {
	AUTO_FREE char *peer = event_peer_text(event);
	AUTO_FREE char *text = must_format("refused %s: %s", peer, get_text(event, "reason"));
	if (!is_due(notices, RANK_REFUSAL, record(notices, RANK_REFUSAL, text, text), now_ms))
		return;
	AUTO_FREE char *hint = grant_hint(notices, event);
	say_with_hint(text, hint);
}

static void take_warning(struct notices *notices, const json_t *event, uint64_t now_ms) {
	const char *verb = is(event, "throttle") ? "throttled" : "found";
	AUTO(event_words_release) struct event_words words = event_words(event);
	AUTO_FREE char *text = must_format("%s %s", verb, words.details);
	AUTO_FREE char *key = must_format("%s %s %s %s", verb, get_text(event, "type"),
	                                  get_text(event, "host"), get_text(event, "limit"));
	char host[HOST_SIZE];
	if (!is_due(notices, RANK_WARNING, record(notices, RANK_WARNING, key, text), now_ms))
		return;
	AUTO_FREE char *hint = NULL;
	if (is(event, "throttle") && strncmp(get_text(event, "limit"), "bytes", strlen("bytes")) == 0 &&
	    !json_object_get(event, "account") && read_plain_host(event, host))
		hint = must_format("  to let more through: sudo egwd grant %s %s --bytes SIZE", notices->name,
		                   host);
	say_with_hint(text, hint);
}

/* What is refused or throttled after that is news again. */
static void take_change(struct notices *notices, const json_t *event) {
	HASH_EACH(notice, notices->all)
		notice->again_ms = 0;
	if (is(event, "attach") && !notices->quiet)
		say("now enforcing a new policy, from %s", get_text(event, "by"));
}

/* Only the operator ends one, so these need no pace. */
static void take_quarantine(struct notices *notices, const char *words, const char *reason) {
	AUTO_FREE char *text = must_format("%s: %s", words, reason);
	record(notices, RANK_QUARANTINE, text, text);
	free(notices->quarantine);
	notices->quarantine = must_copy(reason);
	if (notices->quiet)
		return;
	AUTO_FREE char *hint = must_format("  to lift it: sudo egwd release %s", notices->name);
	say_with_hint(text, hint);
}

static void take_release(struct notices *notices, const json_t *event) {
	if (!notices->quarantine)
		return;
	AUTO_FREE char *text = must_format("released by %s", get_text(event, "by"));
	record(notices, RANK_QUARANTINE, text, text);
	free(notices->quarantine);
	notices->quarantine = NULL;
	if (!notices->quiet)
		say("%s", text);
}

void notices_take(struct notices *notices, const json_t *event, uint64_t now_ms) {
	bool refused = strcmp(get_text(event, "decision"), "deny") == 0 &&
	               !json_is_true(json_object_get(event, "audit"));
	if (is(event, "quarantine"))
		take_quarantine(notices, "quarantined", get_text(event, "reason"));
	else if (is(event, "release"))
		take_release(notices, event);
	else if (is(event, "attach") || is(event, "revoke") || is(event, "grant_expired") ||
	         is(event, "grant_spent"))
		take_change(notices, event);
	else if (is(event, "throttle") || is(event, "finding"))
		take_warning(notices, event, now_ms);
	else if (refused && (is(event, "dns") || is(event, "flow")) && !notices->quarantine)
		take_refusal(notices, event, now_ms);
}

void notices_take_status(struct notices *notices, const json_t *entry) {
	if (get_number(entry, "since") && !notices->quarantine)
		take_quarantine(notices, "still quarantined from an earlier run", get_text(entry, "reason"));
}

void notices_summarize(const struct notices *notices) {
	uint64_t warnings = 0;
	HASH_EACH(notice, notices->all)
		if (notice->rank == RANK_WARNING && warnings++ < SUMMARY_LINES)
			say("%s", notice->text);
	uint64_t more = less_or_zero(warnings, SUMMARY_LINES) + notices->left_out;
	if (more)
		say("and %" PRIu64 " more throttles and findings", more);
	HASH_EACH(notice, notices->all)
		if (notice->rank == RANK_QUARANTINE)
			say("%s", notice->text);
}

void notices_free(struct notices *notices) {
	HASH_EACH(notice, notices->all) {
		HASH_DEL(notices->all, notice);
		free(notice->text);
		free(notice);
	}
	free(notices->quarantine);
}
