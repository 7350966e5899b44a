/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Moves the daemon's activity, events and baselines to the history on disk, a few at a time. */
#pragma once

#include "core/core.h"
#include "judge/activity.h"

struct recorder {
	struct core *core;
	struct archive *archive; /* NULL until it is opened */
	struct activity activity;
	TAILQ_HEAD(, call) calls; /* that wait for the history to be written */
	uint64_t wanted_mark, last_mark;
	uint64_t skipped; /* of the events about no sandbox */
	char *fault;
};

void recorder_open(struct recorder *recorder, struct core *core);
/* Writes the rest, and waits for that. */
void recorder_close(struct recorder *recorder);

/* Call whenever the loop is about to sleep. Returns for how many milliseconds it may. */
uint64_t recorder_step(struct recorder *recorder);
/* Call every second. */
void recorder_tick(struct recorder *recorder);

/*
 * Answers once the history on disk is up to date, with {"name": what the subject is called, if it is known;
 * "fault": why the history is behind, if it is}.
 */
void recorder_serve(struct recorder *recorder, struct call *call);
