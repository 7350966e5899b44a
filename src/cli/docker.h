/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "base/json.h"

/* Takes the status's "docker", which may be NULL. */
void show_docker(json_t *docker);
