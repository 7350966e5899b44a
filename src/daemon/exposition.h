/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "core/core.h"

/* A part of the metrics, in Prometheus's text format; see metrics_writer in control/notifier.h. */
json_t *exposition_part(struct core *core, char from[static PAGE_PLACE_SIZE]);
