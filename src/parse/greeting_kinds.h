/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The readers behind greeting_read(). Each is given a zeroed greeting. */
#pragma once

#include "parse/greeting.h"

#define TLS_HANDSHAKE 0x16

enum greeting_result greeting_read_tls(struct cursor start, struct greeting *out);
enum greeting_result greeting_read_http(struct cursor start, struct greeting *out);
