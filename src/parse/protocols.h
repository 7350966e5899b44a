/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The readers behind first_payload_read(). Each is given a zeroed first payload. */
#pragma once

#include "parse/first_payload.h"

#define TLS_HANDSHAKE 0x16
#define HTTP2_FIRST_LINE "PRI * HTTP/2.0\r\n"

enum first_payload_result first_payload_read_tls(struct cursor start, struct first_payload *out);
enum first_payload_result first_payload_read_http(struct cursor start, struct first_payload *out);
enum first_payload_result first_payload_read_http2(struct cursor start, struct first_payload *out);
