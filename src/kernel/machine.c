/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/machine.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#define DUMP_TRIES 8
#define CHANGES_AT_MOST 256 /* with more, reading all devices again is no slower */

static struct nlmsghdr *start_request(struct request *request, uint16_t type, uint16_t flags,
                                      const void *header, size_t size) {
	*request = (struct request){ 0 };
	struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);
	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | flags;
	memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
	return message;
}

static int dump(struct machine *machine, uint16_t type, size_t header_size, netlink_reader *read,
                void *context) {
	static const struct ifinfomsg anything; /* the largest of the headers */
	struct request request;
	return netlink_ask(machine->requests,
	                   start_request(&request, type, NLM_F_DUMP, &anything, header_size), read, context);
}

static unsigned device_attribute(const struct nlmsghdr *message, uint16_t type) {
	const struct nlattr *index = netlink_attribute(message, sizeof(struct ifinfomsg), type);
	return index ? mnl_attr_get_u32(index) : 0;
}

static bool is_of_kind(const struct nlmsghdr *message, const char *kind) {
	const struct nlattr *info = netlink_attribute(message, sizeof(struct ifinfomsg), IFLA_LINKINFO),
			    *part;
	if (!info)
		return false;
	mnl_attr_for_each_nested(part, info)
		if (mnl_attr_get_type(part) == IFLA_INFO_KIND)
			return strcmp(mnl_attr_get_str(part), kind) == 0;
	return false;
}

static void read_device(const struct nlmsghdr *message, void *context) {
	struct machine *machine = context;
	const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *name = netlink_attribute(message, sizeof *header, IFLA_IFNAME);
	struct device *device = APPEND(machine->devices, machine->device_count);
	device->index = (unsigned)header->ifi_index;
	device->up = header->ifi_flags & IFF_UP;
	device->is_vrf = is_of_kind(message, "vrf");
	device->master = device_attribute(message, IFLA_MASTER);
	if (!is_of_kind(message, "veth") && !netlink_attribute(message, sizeof *header, IFLA_LINK_NETNSID))
		device->lower = device_attribute(message, IFLA_LINK);
	if (is_of_kind(message, "veth") && netlink_attribute(message, sizeof *header, IFLA_LINK_NETNSID))
		device->namespace = device_attribute(message, IFLA_LINK_NETNSID) + 1;
	text_copy(device->name, sizeof device->name, name ? mnl_attr_get_str(name) : "");
}

static void read_address(const struct nlmsghdr *message, void *context) {
	struct machine *machine = context;
	const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *address = netlink_attribute(message, sizeof *header, IFA_LOCAL);
	if (!address)
		address = netlink_attribute(message, sizeof *header, IFA_ADDRESS);
	if (address && (header->ifa_family == AF_INET || header->ifa_family == AF_INET6))
		*APPEND(machine->addresses, machine->address_count) =
			address_from(header->ifa_family, mnl_attr_get_payload(address));
}

static int by_index(const void *a, const void *b) {
	unsigned left = ((const struct device *)a)->index, right = ((const struct device *)b)->index;
	return (left > right) - (left < right);
}

static int by_address(const void *a, const void *b) {
	return memcmp(a, b, sizeof(struct address));
}

static void read_devices(struct machine *machine) {
	for (int tries = 0, error = -EINTR; tries < DUMP_TRIES && error == -EINTR; tries++) {
		machine->device_count = 0;
		error = dump(machine, RTM_GETLINK, sizeof(struct ifinfomsg), read_device, machine);
	}
	if (machine->device_count)
		qsort(machine->devices, machine->device_count, sizeof *machine->devices, by_index);
}

static void read_addresses(struct machine *machine) {
	for (int tries = 0, error = -EINTR; tries < DUMP_TRIES && error == -EINTR; tries++) {
		machine->address_count = 0;
		error = dump(machine, RTM_GETADDR, sizeof(struct ifaddrmsg), read_address, machine);
	}
	if (machine->address_count)
		qsort(machine->addresses, machine->address_count, sizeof *machine->addresses, by_address);
}

void machine_read_device(struct machine *machine, unsigned index) {
	const struct ifinfomsg wanted = { .ifi_index = (int)index };
	const struct device *old = machine_device(machine, index);
	struct request request;
	if (old) {
		size_t at = (size_t)(old - machine->devices);
		memmove(&machine->devices[at], old + 1, (--machine->device_count - at) * sizeof *old);
	}
	netlink_ask(machine->requests, start_request(&request, RTM_GETLINK, 0, &wanted, sizeof wanted),
	            read_device, machine);
	struct device *devices = machine->devices;
	for (size_t at = machine->device_count; at > 1 && devices[at - 2].index > devices[at - 1].index;
	     at--) {
		const struct device later = devices[at - 2];
		devices[at - 2] = devices[at - 1];
		devices[at - 1] = later;
	}
}

struct changes {
	struct change {
		unsigned index;
		bool departed;
	} * of_devices;
	size_t count;
	bool of_addresses;
};

static void read_change(const struct nlmsghdr *message, void *context) {
	struct changes *changes = context;
	const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
	if (message->nlmsg_type == RTM_NEWLINK || message->nlmsg_type == RTM_DELLINK)
		*APPEND(changes->of_devices, changes->count) =
			(struct change){ (unsigned)header->ifi_index,
			                 message->nlmsg_type == RTM_DELLINK &&
			                         header->ifi_family != AF_BRIDGE };
	else
		changes->of_addresses = true;
}

/* Containers' ports go all the time. They must not count, since renewing chains empties the queues. */
void machine_refresh(struct machine *machine) {
	struct changes changes = { 0 };
	bool lost = netlink_drain(machine->changes, 4096, read_change, &changes) != 0;
	machine->removals += lost;
	if (lost || changes.count > CHANGES_AT_MOST)
		read_devices(machine);
	else
		EACH(change, changes.of_devices, changes.count)
			machine_read_device(machine, change->index);
	if (lost || changes.of_addresses)
		read_addresses(machine);
	EACH(change, changes.of_devices, changes.count)
		machine->removals += change->departed && machine_device(machine, change->index);
	free(changes.of_devices);
}

int machine_open(struct machine *machine) {
	machine->requests = netlink_open(NETLINK_ROUTE, 0);
	if (machine->requests)
		machine->changes =
			netlink_open(NETLINK_ROUTE, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
	if (!machine->changes)
		return -errno;
	read_devices(machine);
	read_addresses(machine);
	return 0;
}

void machine_close(struct machine *machine) {
	netlink_close(&machine->requests);
	netlink_close(&machine->changes);
	free(machine->devices);
	free(machine->addresses);
	*machine = (struct machine){ 0 };
}

const struct device *machine_device(const struct machine *machine, unsigned index) {
	if (!machine->device_count)
		return NULL;
	return bsearch(&(struct device){ .index = index }, machine->devices, machine->device_count,
	               sizeof *machine->devices, by_index);
}

const struct device *machine_device_named(const struct machine *machine, const char *name) {
	EACH(device, machine->devices, machine->device_count)
		if (strcmp(device->name, name) == 0)
			return device;
	return machine_device(machine, if_nametoindex(name));
}

const struct device *machine_master(const struct machine *machine, const struct device *device) {
	const struct device *master = machine_device(machine, device->master);
	return master && !master->is_vrf ? master : NULL;
}

const char *machine_interface(struct machine *machine, unsigned index) {
	/* A new interface's first packet can overtake the news of it. */
	if (index && !machine_device(machine, index)) {
		machine_read_device(machine, index);
		read_addresses(machine);
	}
	const struct device *device = machine_device(machine, index);
	return device ? device->name : "";
}

bool machine_has_address(const struct machine *machine, const struct address *address) {
	return machine->address_count &&
	       bsearch(address, machine->addresses, machine->address_count, sizeof *address, by_address);
}

static void read_namespace(const struct nlmsghdr *message, void *namespace) {
	const struct nlattr *id = netlink_attribute(message, sizeof(struct rtgenmsg), NETNSA_NSID);
	*(unsigned *)namespace = id ? mnl_attr_get_u32(id) + 1 : 0; /* it is -1 where there is none */
}

static unsigned port_to(const struct machine *machine, const char *bridge, unsigned namespace) {
	const struct device *master = machine_device_named(machine, bridge);
	EACH(device, machine->devices, machine->device_count)
		if (namespace && device->namespace == namespace && master && device->master == master->index)
			return device->index;
	return 0;
}

int machine_port_of(struct machine *machine, const char *bridge, uint32_t pid) {
	struct request request;
	unsigned namespace = 0;
	struct nlmsghdr *message =
		start_request(&request, RTM_GETNSID, 0, &(struct rtgenmsg){ 0 }, sizeof(struct rtgenmsg));
	mnl_attr_put_u32(message, NETNSA_PID, pid);
	int error = netlink_ask(machine->requests, message, read_namespace, &namespace);
	if (error)
		return error;
	/* The kernel does not tell when a port's other end moves to another namespace. */
	unsigned port = port_to(machine, bridge, namespace);
	if (port)
		machine_read_device(machine, port);
	if (!port || port_to(machine, bridge, namespace) != port) {
		read_devices(machine);
		port = port_to(machine, bridge, namespace);
	}
	return port ? (int)port : -ENODEV;
}

struct search {
	struct machine *machine;
	unsigned interface;
	bool any_prefix, found;
	uint16_t port;
	struct address *peer;
	const struct address *wanted; /* a router or a peer, in place of an interface */
	unsigned way;                 /* the last route's interface */
};

static void read_route(const struct nlmsghdr *message, void *context) {
	struct search *search = context;
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);
	const struct nlattr *out = netlink_attribute(message, sizeof *route, RTA_OIF);
	const struct nlattr *hops = netlink_attribute(message, sizeof *route, RTA_MULTIPATH);
	/* A VPN often writes its default route as two halves. */
	if (route->rtm_type != RTN_UNICAST || (route->rtm_dst_len > 1 && !search->any_prefix))
		return;
	const struct nlattr *router = netlink_attribute(message, sizeof *route, RTA_GATEWAY);
	search->way = out ? mnl_attr_get_u32(out) : 0;
	if (search->wanted) {
		search->found |= router && route->rtm_family == search->wanted->family &&
		                 memcmp(mnl_attr_get_payload(router), search->wanted->bytes,
		                        address_size(search->wanted)) == 0;
		return;
	}
	search->found |= out && mnl_attr_get_u32(out) == search->interface;
	struct rtnexthop *hop = hops ? mnl_attr_get_payload(hops) : NULL;
	for (int left = hops ? mnl_attr_get_payload_len(hops) : 0;
	     left >= (int)sizeof *hop && RTNH_OK(hop, left);
	     left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
		search->found |= (unsigned)hop->rtnh_ifindex == search->interface;
}

bool machine_default_route_uses(struct machine *machine, const char *interface) {
	struct search search = { .interface = if_nametoindex(interface) };
	if (search.interface)
		dump(machine, RTM_GETROUTE, sizeof(struct rtmsg), read_route, &search);
	return search.found;
}

static void ask_route(struct search *search, const struct address *to, unsigned scope) {
	struct request request;
	const struct rtmsg header = { .rtm_family = to->family,
		                      .rtm_dst_len = (uint8_t)(8 * address_size(to)) };
	struct nlmsghdr *route = start_request(&request, RTM_GETROUTE, 0, &header, sizeof header);
	mnl_attr_put(route, RTA_DST, address_size(to), to->bytes);
	if (scope)
		mnl_attr_put_u32(route, RTA_OIF, scope);
	netlink_ask(search->machine->requests, route, read_route, search);
}

bool machine_routes_through(struct machine *machine, const char *interface, const struct address *to) {
	struct search search = { machine, if_nametoindex(interface), .any_prefix = true };
	ask_route(&search, to, 0);
	return search.found;
}

const char *machine_way_to(struct machine *machine, const struct address *to) {
	struct search search = { machine, .any_prefix = true };
	ask_route(&search, to, 0);
	return machine_interface(machine, search.way);
}

bool machine_default_router_is(struct machine *machine, const struct address *address) {
	struct search search = { .wanted = address };
	dump(machine, RTM_GETROUTE, sizeof(struct rtmsg), read_route, &search);
	return search.found;
}

static void read_socket(const struct nlmsghdr *message, void *context) {
	struct search *search = context;
	const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(message);
	if (search->found || ntohs(socket->id.idiag_sport) != search->port)
		return;
	const uint32_t *words = socket->id.idiag_dst;
	bool mapped = socket->idiag_family == AF_INET6 && !words[0] && !words[1] && words[2] == htonl(0xffff);
	*search->peer = mapped ? address_from(AF_INET, &words[3]) : address_from(socket->idiag_family, words);
	if (search->wanted)
		search->found = address_equal(search->peer, search->wanted);
	else
		ask_route(search, search->peer, socket->id.idiag_if);
}

static bool find_login(struct search search) {
	static const uint8_t families[] = { AF_INET, AF_INET6 };
	AUTO(netlink_close) struct mnl_socket *diagnostics = netlink_open(NETLINK_SOCK_DIAG, 0);
	if (!diagnostics)
		return false;
	EACH(family, families, COUNT(families)) {
		const struct inet_diag_req_v2 header = { .sdiag_family = *family,
			                                 .sdiag_protocol = IPPROTO_TCP,
			                                 .idiag_states = 1U << TCP_ESTABLISHED };
		struct request request;
		netlink_ask(diagnostics,
		            start_request(&request, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &header, sizeof header),
		            read_socket, &search);
	}
	return search.found;
}

bool machine_login_uses(struct machine *machine, const char *interface, uint16_t port, struct address *peer) {
	unsigned index = if_nametoindex(interface);
	return index &&
	       find_login((struct search){ machine, index, .any_prefix = true, .port = port, .peer = peer });
}

bool machine_login_is_from(uint16_t port, const struct address *peer) {
	return find_login((struct search){ .port = port, .peer = &(struct address){ 0 }, .wanted = peer });
}
