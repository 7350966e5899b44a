/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A pod sends before Kubernetes reports its address, and OpenShell never restarts a supervisor that failed.
 * So an unknown source on the cluster's bridge may reach the cluster's own lifelines, and whatever else it
 * starts waits in the queue until `egwd cluster` has said what it is. A new container waits likewise,
 * for `egwd docker`.
 */
#pragma once

#include "judge/access.h"
#include "judge/judge.h"

enum pod_verdict {
	POD_UNKNOWN_SOURCE, /* judge it as any other */
	POD_WAIT,
	POD_PASS,
	POD_PASS_IF_REDIRECTED, /* once kube-proxy is seen to have taken the connection */
	POD_NO_SUCH_NAME,       /* `reply` says so */
};

bool is_from_pod_bridge(const struct state *state, const struct arrival *arrival);
bool may_be_new_container(const struct state *state, const struct arrival *arrival);
/* For a packet from that bridge whose source is not known. */
enum pod_verdict judge_new_pod(struct state *state, const struct arrival *arrival, struct reply *reply);
/* Whether a packet that waits can be judged now. */
bool is_classified(const struct state *state, const struct address *source);
/* Whether the packet is of a lifeline that this supervisor opened before it was known, and to which host. */
struct access early_lifeline(struct state *state, struct sandbox *sandbox, const struct arrival *arrival);
