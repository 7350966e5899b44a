/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The middleware's one question. */
#pragma once

#include "core/core.h"

void serve_request(struct core *core, struct call *call);
