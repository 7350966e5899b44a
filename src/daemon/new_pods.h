/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A pod sends before Kubernetes reports its address, and OpenShell never restarts a supervisor that failed.
 * So an unknown source on the cluster's bridge may reach the cluster's own lifelines, and whatever else it
 * starts waits in the queue until `egwd cluster` has said what it is.
 */
#pragma once

#include "daemon/daemon.h"

/* Before the judge. Returns whether it has dealt with the packet. */
bool new_pods_serve(struct daemon *daemon, const struct arrival *arrival);
/* Sends waiting packets through the rules again once their source is known, or drops them when time is up. */
void new_pods_tend(struct daemon *daemon);
