/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `status` and `doctor` say of `egwd docker`. Each takes the status's "docker", which may be NULL. */
#pragma once

#include "base/json.h"

void show_docker(json_t *docker);
/* Returns whether it found a fault. */
bool check_docker(json_t *docker);
