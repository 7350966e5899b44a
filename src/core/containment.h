/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The commands that work with or without the daemon. */
#pragma once

#include "core/core.h"

/* quarantine and cut */
void serve_contain(struct core *core, struct call *call);
/* release and restore */
void serve_lift(struct core *core, struct call *call);
/* For core_after_saving(). Says what has become of the subject. */
void confirm(struct core *core, struct call *call, const char *fault);
