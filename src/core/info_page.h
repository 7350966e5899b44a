/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a sandbox is told about itself at http://egwd.internal/. */
#pragma once

#include "judge/state.h"

/* One line of JSON, shorter than REPLY_BODY_SIZE. The caller frees it. */
char *info_page(const struct state *state, const struct sandbox *sandbox);
