/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads what OpenShell's command prints. No I/O. */
#pragma once

#include "base/json.h"

#define SUPPORTED_VERSIONS "0.1.4 and later 0.1 releases"

/* NULL if it is not JSON. An integer that needs more than 63 bits becomes a real; the others stay exact. */
json_t *output_json(const char *text);
/* Its stderr as one line, without the ticks and box characters. The caller frees it. */
char *output_complaint(const char *text);
/* The top level of a policy as it prints one in YAML: each key, with the number beside it or else 0. */
json_t *output_sections(const char *text);
/* The gateway's version, from `openshell status`; NULL if there is none. The caller frees it. */
char *output_version(const char *text);
bool version_is_supported(const char *version);
