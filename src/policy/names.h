/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's name stands for POLICY_DIR/NAME.yaml, or else for a shipped preset. */
#pragma once

#include "policy/config.h"
#include "policy/report.h"

/* Whether it can only be a name: it does not look like a path, and `folder` has no such file. */
bool policy_is_name(const char *folder, const char *text);
/* The file that has this name, or NULL. The caller frees it. */
char *policy_find(const struct config *config, const char *name);
/* Says where it was looked for. */
void policy_report_unknown(const struct config *config, const char *name, const struct place *at);
/* The caller frees it. */
char *policy_presets_folder(void);
