/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Carries packets from the queue to the judge, and decisions back. */
#pragma once

#include "enforce/enforcer.h"

/* Call when the judge's queue is readable. */
void packets_serve(struct enforcer *enforcer);
/* Looks at the flows whose time has come. Returns whether some are left. */
bool packets_tick(struct enforcer *enforcer);
/* Call when a commit has ended. The lookups and handshakes that waited for it come again, or are dropped. */
void packets_saved(struct enforcer *enforcer, bool saved);
