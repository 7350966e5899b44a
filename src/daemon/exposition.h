/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "core/core.h"

/* The metrics, in Prometheus's text format. The caller frees it. */
char *exposition_of(struct core *core);
