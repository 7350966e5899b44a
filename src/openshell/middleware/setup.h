/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the middleware does once, before it serves. Each reports its own failure on stderr. */
#pragma once

#include "base/util.h"

#include <openssl/types.h>

SSL_CTX *setup_tls(const char *certificate_path, const char *key_path);
struct verifier *setup_verifier(const char *key_path, const char *gateway_id);
/* Returns the socket, or the exit status negated. */
int setup_listener(const char *host_and_port);
/* Returns how many descriptors may be open, after asking for `wanted`. */
size_t setup_descriptors(size_t wanted);
