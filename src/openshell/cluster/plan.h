/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which steps a containment calls for, and which its lifting does. A job is {since, steps}; `since` is the
 * containment's, or 0 once it has been lifted. A step has:
 *
 *   step, target   what to do, and to which sandbox or provider
 *   state          pending, done or skipped
 *   note           why it is still pending, or was skipped
 *   begun          saved before egwd changes anything, so that no crash hides a change from its undoing
 *   lasting        what cannot be undone
 *   failures       how often it has failed
 *   retry_at       when it is next tried, in seconds since 1970
 */
#pragma once

#include "base/json.h"

/* The job as it should now be, from the daemon's state; NULL if there is none. */
json_t *job_plan(json_t *state, const char *name);
bool job_is_finished(const json_t *job);
/* Whether its undoing has yet to be tried. */
bool job_awaits_undoing(const json_t *job);

/* NULL if it has none. `target` is "" for a step that has none. */
json_t *job_step(const json_t *job, const char *step, const char *target);
/* Adds it if it is missing. */
json_t *job_need(json_t *job, const char *step, const char *target);
bool step_is(const json_t *step, const char *state);

/* A fault for the caller to free, unless egwd knows every section, and so what the policy allows. */
char *policy_check_form(json_t *policy);
/* A policy that allows nothing, and that OpenShell accepts in place of this one. */
json_t *policy_denying_all(const json_t *policy);
bool policy_denies_all(const json_t *policy);
