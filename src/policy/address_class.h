/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which addresses and ports a policy can open. An IPv4-mapped address is judged as the IPv4 address. */
#pragma once

#include "base/address.h"

enum address_class {
	ADDRESS_CLASS_PUBLIC,   /* the documentation ranges too */
	ADDRESS_CLASS_INTERNAL, /* not for a wildcard alone */
	ADDRESS_CLASS_NEVER,    /* loopback, link-local, unspecified, multicast, reserved */
};

struct address address_unmapped(const struct address *address);
struct range range_unmapped(const struct range *range);
enum address_class address_class_of(const struct address *address);
bool address_is_link_local(const struct address *address);

/*
 * Whether OpenShell discards an endpoint for having this range in `allowed_ips`. Multicast and 240.0.0.0/4
 * do not count: published policies allow 192.0.0.0/2, and work.
 */
bool range_is_forbidden(const struct range *range);

bool port_is_control_plane(uint16_t port); /* etcd, the Kubernetes API, the kubelet */
