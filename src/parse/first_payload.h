/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Whom a client asks for in its first bytes: the TLS server name or the HTTP Host. */
#pragma once

#include "parse/facts.h"

enum first_payload_result first_payload_read(struct cursor start, struct first_payload *out);
