/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Whom a client asks for in its first bytes: the TLS server name or the HTTP Host. */
#pragma once

#include "parse/facts.h"

enum greeting_result greeting_read(struct cursor start, struct greeting *out);
