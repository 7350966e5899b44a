/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Where a sandbox asks egwd about itself. The addresses are reserved for documentation, so they are no real
 * host's, and follow a sandbox's default route.
 */
#pragma once

#include "base/address.h"

#define INFO_HOST "egwd.internal"
#define INFO_URL "http://" INFO_HOST "/"
#define INFO_PORT 80

static inline struct address info_address(int family) {
	static const struct address v4 = { AF_INET, { 203, 0, 113, 254 } },
				    v6 = { AF_INET6, { 0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff, [15] = 0xfe } };
	return family == AF_INET ? v4 : v6;
}
