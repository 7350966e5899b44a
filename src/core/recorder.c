/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/recorder.h"

#include "control/event_ring.h"
#include "enforce/tracking.h"
#include "judge/aliases.h"
#include "judge/events.h"
#include "store/archive.h"

#include <unistd.h>

#define SAMPLE_WAITS_MS (5 * SECOND_MS) /* so that a busy sandbox's connections add up to one write */
#define BASELINE_WAITS_MS (5 * MINUTE_MS)
#define STALLED_AFTER_MS MINUTE_MS /* a sample is then dropped, or a stuck disk would use up the memory */
#define AT_ONCE 128
#define FLOWS_READ_FOR_A_CALL 512
#define CALL_WAITS_MS (3 * SECOND_MS)
#define CALL_POLLS_MS 5
#define CLOSE_WITHIN_MS (5 * SECOND_MS)
#define EVENT_EVERY_MS 10
#define EVENT_BURST 2500

static void set_clock(struct recorder *recorder) {
	recorder->activity.unix_offset_ms = (uint64_t)(unix_time() * 1000) - recorder->core->state.now_ms;
}

/* A sandbox that floods gets only its own part of the way to the disk. */
static bool keep_event(void *context, const struct logged_event *event) {
	struct recorder *recorder = context;
	struct state *state = &recorder->core->state;
	struct sandbox *sandbox = sandbox_named(state, event->subject);
	uint64_t *skipped = sandbox ? &sandbox->events_skipped : &recorder->skipped;
	bool in_pace = !sandbox || event->class == CLASS_NOTICES ||
	               keeps_pace(state, &sandbox->events_quiet_until_ms[event->class == CLASS_REFUSALS],
	                          EVENT_EVERY_MS, EVENT_BURST);
	const struct archived_event archived = { event->subject, event->line,   event->class - CLASS_TRAFFIC,
		                                 event->run,     event->number, *skipped };
	bool kept = in_pace && archive_put_event(recorder->archive, &archived, event->class == CLASS_NOTICES);
	*skipped = kept ? 0 : *skipped + 1;
	return in_pace;
}

void recorder_open(struct recorder *recorder, struct core *core) {
	*recorder = (struct recorder){ .core = core, .archive = archive_open(core->config->state_dir) };
	TAILQ_INIT(&recorder->calls);
	activity_init(&recorder->activity);
	enforcer_read_clock(&core->enforcer);
	set_clock(recorder);
	core->state.activity = &recorder->activity;
	core->log.keep = keep_event;
	core->log.keeper = recorder;
}

enum progress { PROGRESS_DONE, PROGRESS_MORE, PROGRESS_NO_ROOM };

static enum progress adopt_baselines(struct recorder *recorder) {
	struct detectors *detectors = &recorder->activity.detectors;
	for (size_t i = 0; i < AT_ONCE; i++) {
		struct baseline *baseline =
			detectors->ready ? NULL : archive_take_baseline(recorder->archive, &detectors->ready);
		if (!baseline)
			return PROGRESS_DONE;
		baseline_adopt(&detectors->baselines, baseline);
	}
	return PROGRESS_MORE;
}

/* Those that were begun by `until_ms`. */
static enum progress put_samples(struct recorder *recorder, uint64_t until_ms) {
	for (size_t i = 0; i < AT_ONCE; i++) {
		struct sample *sample = recorder->activity.samples;
		if (!sample || sample->since_ms > until_ms)
			return PROGRESS_DONE;
		if (!archive_put_sample(recorder->archive, sample) &&
		    recorder->core->state.now_ms < sample->since_ms + STALLED_AFTER_MS)
			return PROGRESS_NO_ROOM;
		activity_remove(&recorder->activity, sample);
	}
	return PROGRESS_MORE;
}

static enum progress put_baselines(struct recorder *recorder, uint64_t until_ms) {
	struct baselines *baselines = &recorder->activity.detectors.baselines;
	for (size_t i = 0; i < AT_ONCE; i++) {
		struct baseline *baseline = TAILQ_FIRST(&baselines->unsaved);
		if (!baseline || baseline->changed_ms > until_ms)
			return PROGRESS_DONE;
		if (!archive_put_baseline(recorder->archive, baseline))
			return PROGRESS_NO_ROOM;
		baseline_saved(baselines, baseline);
	}
	return PROGRESS_MORE;
}

static void answer(struct recorder *recorder, struct call *call, bool written) {
	const struct sandbox *sandbox = sandbox_called(&recorder->core->state, call_subject(call));
	AUTO_FREE char *fault = archive_fault(recorder->archive);
	json_t *result = must(json_object());
	put_text(result, "name", sandbox ? sandbox->name : NULL);
	put_text(result, "fault", fault ?: (written ? NULL : "the disk is slow"));
	TAILQ_REMOVE(&recorder->calls, call, link);
	call_return(call, result);
}

/* A call's mark is the time at which it came, made unique. */
static void answer_calls(struct recorder *recorder) {
	uint64_t written = archive_last_mark(recorder->archive);
	TAILQ_EACH_SAFE(call, &recorder->calls, link)
		if (call->commit <= written || recorder->core->state.now_ms >= call->commit + CALL_WAITS_MS)
			answer(recorder, call, call->commit <= written);
}

uint64_t recorder_step(struct recorder *recorder) {
	uint64_t now_ms = recorder->core->state.now_ms;
	bool asked = recorder->last_mark < recorder->wanted_mark;
	enum progress samples = put_samples(
		recorder, MAX(less_or_zero(now_ms, SAMPLE_WAITS_MS), asked ? recorder->wanted_mark : 0));
	if (asked && samples == PROGRESS_DONE && archive_put_mark(recorder->archive, recorder->wanted_mark))
		recorder->last_mark = recorder->wanted_mark;
	if (!TAILQ_EMPTY(&recorder->calls))
		answer_calls(recorder);
	activity_expire(&recorder->core->state);
	if (adopt_baselines(recorder) == PROGRESS_MORE || samples == PROGRESS_MORE ||
	    put_baselines(recorder, less_or_zero(now_ms, BASELINE_WAITS_MS)) == PROGRESS_MORE)
		return 0;
	return TAILQ_EMPTY(&recorder->calls) ? UINT64_MAX : CALL_POLLS_MS;
}

void recorder_tick(struct recorder *recorder) {
	struct event_log *log = &recorder->core->log;
	char *fault = archive_fault(recorder->archive);
	bool changed = !fault != !recorder->fault;
	set_clock(recorder);
	free(recorder->fault);
	recorder->fault = fault;
	if (!changed)
		return;
	struct event_line event =
		event_begin(fault ? "history_failed" : "history_recovered", NULL, unix_time());
	line_text(&event.line, "reason", fault);
	log_event(log, &event, WEIGHT_NOTICE);
}

/* Of one sandbox, or with NULL of all. */
static void read_open_flows(struct core *core, struct sandbox *sandbox, size_t most) {
	struct flow *flow = sandbox ? TAILQ_FIRST(&sandbox->open) : core->state.flows;
	for (; flow && most; flow = sandbox ? TAILQ_NEXT(flow, of_sandbox) : flow->hh.next, most--)
		if (flow->state == FLOW_ADMITTED && !flow->closed)
			tracking_count(&core->enforcer, flow);
}

void recorder_serve(struct recorder *recorder, struct call *call) {
	struct core *core = recorder->core;
	read_open_flows(core, sandbox_called(&core->state, call_subject(call)), FLOWS_READ_FOR_A_CALL);
	call->commit = recorder->wanted_mark = MAX(core->state.now_ms, recorder->wanted_mark + 1);
	TAILQ_INSERT_TAIL(&recorder->calls, call, link);
}

void recorder_close(struct recorder *recorder) {
	if (!recorder->archive)
		return;
	struct core *core = recorder->core;
	tracking_read_events(&core->enforcer);
	read_open_flows(core, NULL, MANY_FLOWS);
	for (uint64_t until_ms = boot_clock_ms() + CLOSE_WITHIN_MS; boot_clock_ms() < until_ms;) {
		enum progress progress =
			put_samples(recorder, UINT64_MAX) ?: put_baselines(recorder, UINT64_MAX);
		if (progress == PROGRESS_DONE)
			break;
		if (progress == PROGRESS_NO_ROOM) {
			archive_put_mark(recorder->archive, 0);
			usleep(CALL_POLLS_MS * 1000);
		}
	}
	TAILQ_EACH_SAFE(call, &recorder->calls, link)
		answer(recorder, call, false);
	core->log.keep = NULL;
	core->state.activity = NULL;
	archive_close(recorder->archive);
	activity_free(&recorder->activity);
	free(recorder->fault);
}
