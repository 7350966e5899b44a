/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "enforce/enforcer.h"

/* For a packet from another machine to a container's published port, which the rules have dropped. */
void published_refuse(struct enforcer *enforcer, const struct arrival *arrival);
