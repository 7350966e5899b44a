/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Looks for what would make enforcement miss traffic or break it. Changes nothing. */
#include "cli/checkup.h"
#include "cli/client.h"
#include "cli/show.h"
#include "enforce/lockout.h"
#include "policy/docker.h"

#include <errno.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

bool diagnose(enum health health, const char *topic, const char *remedy, const char *format, ...) {
	static const char *const words[] = { "ok", "warning", "fault" };
	static const enum style styles[] = { GOOD, WARY, BAD };
	FORMAT_ARGUMENTS(text, format);
	show(styles[health], "%-8s", words[health]);
	show(PLAIN, "%s: %s", topic, text);
	putchar('\n');
	if (remedy) {
		show(PLAIN, "          fix: %s", remedy);
		putchar('\n');
	}
	return health == FAULTY;
}

static bool lacks(const char *feature, int error, const char *remedy) {
	return error && diagnose(FAULTY, "kernel", remedy, "%s: %s", feature, strerror(-error));
}

/* Does what the daemon does at its start. */
static bool try_features(const struct config *config) {
	struct nft nft = { 0 };
	struct queue queue = { 0 };
	struct conntrack conntrack = { 0 };
	const struct ruleset_options options = { .conntrack_mask = config->conntrack_mask,
		                                 .packet_bit = config->packet_bit };
	AUTO_FREE char *script = ruleset_script(&options, NULL, 0), *complaint = NULL;
	bool faulty = lacks("NFQUEUE", queue_open(&queue, config->queue, QUEUE_WHOLE_PACKETS, -1),
	                    "modprobe nfnetlink_queue");
	faulty |= lacks("conntrack over netlink", conntrack_open(&conntrack, 0),
	                "modprobe nf_conntrack_netlink");
	if (lacks("nftables", nft_open(&nft, -1), "modprobe nf_tables"))
		return true;
	faulty |= lacks("tables with an owner",
	                guard_install(&nft, config->packet_bit, &(struct elements){ 0 }),
	                "upgrade the kernel; egwd(8) says what it needs");
	int error = ruleset_run(script, &complaint);
	if (error == -ENOENT)
		return diagnose(FAULTY, "kernel", "install nftables", "the program nft is missing");
	if (error)
		return diagnose(FAULTY, "kernel", "load the modules that egwd(8) lists",
		                "the rules do not load: %.*s", (int)strcspn(complaint, "\n"), complaint);
	faulty |= lacks("queueing from nftables", ruleset_connect(&nft, config->queue), "modprobe nft_queue");
	return faulty ||
	       diagnose(HEALTHY, "kernel", NULL, "the rules load, and the queue and conntrack answer");
}

/* In a network namespace that ends with the child. */
static bool check_kernel(const struct config *config) {
	int status;
	fflush(stdout);
	pid_t pid = fork();
	if (!pid) {
		bool faulty =
			unshare(CLONE_NEWNET) == 0
				? try_features(config)
				: diagnose(DOUBTFUL, "kernel", "run it as root",
		                           "not tried, for want of a network namespace: %s", strerror(errno));
		fflush(stdout);
		_exit(faulty);
	}
	return pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0;
}

static bool is_on(const char *folder, const char *name, const char *key) {
	AUTO_FREE char *path = must_format("/proc/sys/net/%s/%s/%s", folder, name, key);
	return strtol(file_words(path).text, NULL, 10) > 0;
}

const struct address *sandbox_address_in(const struct sandbox_config *sandbox, int family) {
	EACH(address, sandbox->addresses, sandbox->address_count)
		if (address->family == family)
			return address;
	EACH(subnet, sandbox->subnets, sandbox->subnet_count)
		if (subnet->base.family == family)
			return &subnet->base;
	return NULL;
}

static bool uses_family(const struct config *config, int family) {
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if (sandbox_address_in(*sandbox, family))
			return true;
	return false;
}

static bool check_interface(const struct config *config, const char *name) {
	if (!if_nametoindex(name) && docker_network_on(config, name))
		return diagnose(HEALTHY, "interface", NULL, "%s is governed once its engine makes it", name);
	if (!if_nametoindex(name))
		return diagnose(FAULTY, "interface", "correct its name in the configuration, or bring it up",
		                "there is no %s, so nothing on it is governed", name);
	AUTO_FREE char *remedy =
		must_format("sysctl -w net.ipv4.ip_forward=1 net/ipv4/conf/%s/forwarding=1", name);
	if (!is_on("ipv4/conf", name, "forwarding") &&
	    (uses_family(config, AF_INET) || !uses_family(config, AF_INET6)))
		return diagnose(FAULTY, "forwarding", remedy, "IPv4 from %s is not forwarded", name);
	if (uses_family(config, AF_INET6) && !is_on("ipv6/conf", "all", "forwarding"))
		return diagnose(FAULTY, "forwarding", "sysctl -w net.ipv6.conf.all.forwarding=1",
		                "IPv6 from %s is not forwarded", name);
	return diagnose(HEALTHY, "forwarding", NULL, "on for %s", name);
}

static bool bridges_are_filtered(int family) {
	return is_on("bridge", ".",
	             family == AF_INET ? "bridge-nf-call-iptables" : "bridge-nf-call-ip6tables");
}

static bool check_interfaces(const struct config *config) {
	bool faulty = false;
	EACH(node, config->nodes, config->node_count)
		faulty |= check_interface(config, (*node)->self.interface.name);
	EACH(bridge, config->bridges, config->bridge_count)
		faulty |= check_interface(config, (*bridge)->interface.name);
	if (!config->bridge_count)
		return faulty;
	if (bridges_are_filtered(AF_INET) &&
	    (bridges_are_filtered(AF_INET6) || !uses_family(config, AF_INET6)))
		return diagnose(HEALTHY, "br_netfilter", NULL, "traffic within a bridge is seen") || faulty;
	return diagnose(FAULTY, "br_netfilter",
	                "modprobe br_netfilter; sysctl -w net.bridge.bridge-nf-call-iptables=1 "
	                "net.bridge.bridge-nf-call-ip6tables=1",
	                "neighbours on a bridge reach each other unseen");
}

/* Loading the rules turns accounting on. */
static bool check_conntrack(bool rules_loaded) {
	uint64_t count = strtoull(file_words("/proc/sys/net/netfilter/nf_conntrack_count").text, NULL, 10);
	uint64_t most = strtoull(file_words("/proc/sys/net/netfilter/nf_conntrack_max").text, NULL, 10);
	if (rules_loaded && !is_on("netfilter", ".", "nf_conntrack_acct"))
		return diagnose(FAULTY, "conntrack", "sysctl -w net.netfilter.nf_conntrack_acct=1",
		                "accounting is off, so downloads cost budget and byte counts read 0");
	if (strcmp(file_words("/proc/sys/net/netfilter/nf_conntrack_events").text, "0") == 0)
		return diagnose(FAULTY, "conntrack", "sysctl -w net.netfilter.nf_conntrack_events=1",
		                "events are off, so the ends of connections are noticed late");
	if (count > most - most / 5)
		return diagnose(DOUBTFUL, "conntrack", "raise net.netfilter.nf_conntrack_max",
		                "the table is over 80%% full");
	return diagnose(HEALTHY, "conntrack", NULL, "accounting %s",
	                rules_loaded ? "is on" : "comes on when the rules are loaded");
}

/* Once conntrack has forgotten a connection, it cannot go on: egwd admits only what it saw begin. */
static bool check_timeouts(void) {
	static const struct {
		const char *name, *harm;
		unsigned least, advised, usual; /* seconds */
	} timeouts[] = {
		/* TCP sends its first keepalive after two hours. */
		{ "tcp_timeout_established", "an idle connection ends", 600, 7440, 432000 },
		/* It waits up to two minutes between retransmissions. */
		{ "tcp_timeout_unacknowledged", "a throttled connection may end", 30, 130, 300 },
		{ "tcp_timeout_max_retrans", "a throttled connection may end", 30, 130, 300 },
		/* The daemon must look at it again before then. */
		{ "tcp_timeout_close_wait", "a half-closed connection may end", 5,
		  FLOW_LOOK_MS / SECOND_MS + 5, 60 },
		{ "tcp_timeout_syn_sent", "a slow handshake fails", 2, 10, 120 },
		{ "udp_timeout", "the answer to a slow lookup is lost", 2, 10, 30 },
	};
	bool faulty = false;
	EACH(timeout, timeouts, COUNT(timeouts)) {
		AUTO_FREE char *path = must_format("/proc/sys/net/netfilter/nf_conntrack_%s", timeout->name);
		AUTO_FREE char *remedy = must_format("sysctl -w net.netfilter.nf_conntrack_%s=%u",
		                                     timeout->name, timeout->usual);
		const struct words value = file_words(path);
		uint64_t seconds = strtoull(value.text, NULL, 10);
		if (*value.text && seconds < timeout->advised)
			faulty |= diagnose(seconds < timeout->least ? FAULTY : DOUBTFUL, "conntrack", remedy,
			                   "%s is too short: %s after %s", timeout->name, timeout->harm,
			                   duration_text(seconds).text);
	}
	return faulty;
}

static bool check_resolver(const struct config *config, struct machine *machine,
                           const struct address *resolver) {
	const struct words text = address_text(resolver);
	EACH(node, config->nodes, config->node_count)
		if (!(*node)->shared &&
		    machine_routes_through(machine, (*node)->self.interface.name, resolver))
			return diagnose(FAULTY, "resolver", "use one on this machine or beyond it",
			                "%s is behind the link of %s, so its answers are never seen",
			                text.text, (*node)->self.name);
	EACH(bridge, config->bridges, config->bridge_count)
		if (!bridges_are_filtered(resolver->family) &&
		    machine_routes_through(machine, (*bridge)->interface.name, resolver))
			return diagnose(FAULTY, "resolver",
			                "turn on br_netfilter, or use one beyond the bridge",
			                "%s is on %s, so its answers are never seen", text.text,
			                (*bridge)->interface.name);
	return diagnose(HEALTHY, "resolver", NULL, "queries to %s pass through egwd", text.text);
}

static bool check_resolvers(const struct config *config, struct machine *machine) {
	bool faulty = !config->resolver_count &&
	              diagnose(config->host_count ? DOUBTFUL : FAULTY, "resolver",
	                       "list the sandboxes' DNS servers under `resolvers`", "none is configured");
	EACH(resolver, config->resolvers, config->resolver_count)
		faulty |= check_resolver(config, machine, resolver);
	return faulty;
}

static bool check_lockout(struct enforcer *enforcer, const struct config *config) {
	AUTO_FREE char *said = NULL;
	size_t size;
	struct report report = { .to = must(open_memstream(&said, &size)) };
	bool safe = lockout_check(enforcer, config, &report);
	fclose(report.to);
	if (safe)
		return diagnose(HEALTHY, "lockout", NULL,
		                "starting takes neither the default route nor a login");
	diagnose(FAULTY, "lockout", NULL, "the daemon would refuse to start");
	show_lines(stdout, said);
	return true;
}

/* What sandboxes have run into says what their own resolv.conf holds. */
static void check_refusals(const json_t *status) {
	JSON_EACH(sandbox, json_object_get(status, "sandboxes")) {
		const json_t *refusals = json_object_get(sandbox, "refusals");
		if (get_number(refusals, reason_code(REASON_RESOLVER_NOT_ALLOWED)))
			diagnose(DOUBTFUL, "resolver", "make its resolv.conf and `resolvers` agree",
			         "%s has asked a server that is not listed", get_text(sandbox, "name"));
		else if (get_number(refusals, reason_code(REASON_ADDRESS_NOT_RESOLVED)))
			diagnose(DOUBTFUL, "resolver",
			         "point it straight at a listed resolver, or add to `hosts`",
			         "%s has used addresses that egwd saw no lookup for",
			         get_text(sandbox, "name"));
	}
}

/* A service alone has access to what it follows, so this repeats what it has found. */
static bool check_service(const json_t *status, const char *name) {
	const char *part;
	json_t *service = json_object_get(status, name), *faults = json_object_get(service, "faults"), *fault;
	AUTO_FREE char *remedy = must_format("systemctl restart egwd-%s", name);
	if (!service)
		return false;
	if (strcmp(get_text(service, "state"), "running") != 0)
		return diagnose(FAULTY, name, remedy, "`egwd %s` is not running", name);
	json_object_foreach(faults, part, fault)
		diagnose(FAULTY, name, NULL, "%s: %s", part, get_text(faults, part));
	return json_object_size(faults) ||
	       diagnose(HEALTHY, name, NULL, "`egwd %s` is running, and reports no fault", name);
}

static bool check_daemon(const struct config *config, bool rules_loaded) {
	AUTO_JSON json_t *request = request_new(&(struct arguments){ .command = "status" });
	AUTO_JSON json_t *reply = NULL;
	int error = client_exchange(config->socket, request, &reply);
	const json_t *status = json_object_get(reply, "result");
	if (error)
		return diagnose(FAULTY, "daemon", "systemctl restart egwd", "%s, and %s",
		                client_found_no_daemon(error) ? "not running" : "not answering",
		                rules_loaded ? "its rules let no new connection out"
		                             : "with no rules loaded, everything may leave");
	if (!rules_loaded)
		return diagnose(FAULTY, "daemon",
		                "see `journalctl -u egwd`; run doctor in the daemon's namespace",
		                "running, but its rules are missing");
	if (*get_text(status, "store_fault"))
		return diagnose(FAULTY, "daemon", "make room in state_dir", "cannot save: %s",
		                get_text(status, "store_fault"));
	for (int node = 0; node <= 1; node++)
		JSON_EACH(entry, json_object_get(status, node ? "nodes" : "sandboxes"))
			if (*get_text(entry, "policy_fault") && !json_object_get(entry, "container"))
				return diagnose(FAULTY, "daemon",
				                "`egwd status` shows the fault, and what to do",
				                "running, but %s is closed by a fault in its policy",
				                get_text(entry, "name"));
	check_refusals(status);
	bool faulty = check_service(status, "cluster");
	faulty |= check_service(status, "docker");
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if ((*sandbox)->audit)
			return diagnose(DOUBTFUL, "daemon", "remove `mode: audit` once the policy is right",
			                "running, but it only audits %s", (*sandbox)->name) ||
			       faulty;
	return diagnose(HEALTHY, "daemon", NULL, "running, with its rules loaded") || faulty;
}

static bool check_all(struct enforcer *enforcer, const struct config *config, bool configured) {
	bool rules_loaded = nft_count_rules(&enforcer->nft);
	bool faulty = check_kernel(config);
	faulty |= check_conntrack(rules_loaded);
	faulty |= check_timeouts();
	faulty |= check_other_rules(config);
	if (!configured) {
		diagnose(DOUBTFUL, "configuration",
		         "write one, or name it with --config; `egwd exec` needs none",
		         "there is no " CONFIG_PATH ", so only the machine was checked");
		return faulty;
	}
	faulty |= check_interfaces(config);
	faulty |= check_forward_chains(config, &enforcer->machine);
	faulty |= check_resolvers(config, &enforcer->machine);
	faulty |= check_lockout(enforcer, config);
	return check_daemon(config, rules_loaded) || faulty;
}

int command_doctor(const struct arguments *arguments) {
	bool configured = arguments->config || access(CONFIG_PATH, F_OK) == 0 || errno != ENOENT;
	struct config *config = configured ? load_config(arguments, false) : load_paths(arguments);
	if (!config)
		return EXIT_USAGE;
	AUTO(enforcer_close) struct enforcer enforcer = { ENFORCER_INIT };
	bool faulty = need_capabilities() || enforcer_open(&enforcer, -1) ||
	              check_all(&enforcer, config, configured);
	config_free(config);
	return faulty;
}
