/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which daemon a command is for: the machine's, or the one of an `egwd exec`. */
#pragma once

#include "cli/cli.h"

/*
 * For a command that takes a sandbox's name and has no --config. If it is for an exec, points the arguments
 * at that one's configuration. Returns 0, or an exit status once it has said why it cannot tell.
 */
int route_command(struct arguments *arguments);
