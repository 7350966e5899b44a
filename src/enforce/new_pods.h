/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Carries out what judge/new_pods.h decides, and keeps the packets that wait. */
#pragma once

#include "enforce/enforcer.h"

/* Before the judge. Returns whether it has dealt with the packet. */
bool new_pods_serve(struct enforcer *enforcer, const struct arrival *arrival);
/* Sends waiting packets through the rules again once their source is known, or drops them when time is up. */
void new_pods_tick(struct enforcer *enforcer);
