/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Carries packets from the queue to the judge, and decisions back. */
#pragma once

#include "enforce/enforcer.h"

/* Call when the judge's queue is readable. */
void packets_read(struct enforcer *enforcer);
/* Judges the packets that were read, for a moment. Returns whether some are left. */
bool packets_serve(struct enforcer *enforcer);
/* Takes in the kernel's news of connections, and looks at the flows whose time has come. Returns whether some
 * are left. */
bool packets_tick(struct enforcer *enforcer);
/* Call when a commit has ended. The lookups and handshakes that waited for it come again, or are dropped. */
void packets_saved(struct enforcer *enforcer, bool saved);
/*
 * Call before a stop, to take in the last news. If the queue is kept, it also waits briefly for the answers
 * to what it has let out, which the next daemon would not expect. Every other packet is left in the queue.
 */
void packets_hand_over(struct enforcer *enforcer);
