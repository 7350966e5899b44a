/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Text from elsewhere, made safe to show to a person. */
#pragma once

#include "base/util.h"

/*
 * A copy in which whatever a terminal would obey or hide is spelt out, as \x1b or \u202e. So is each byte
 * that is not UTF-8. Letters of every script stay as they are. The caller frees it.
 */
char *escape_text(const char *text, bool keep_newlines);
