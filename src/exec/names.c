/* SPDX-License-Identifier: GPL-2.0-or-later */
/* How a confined command finds hosts: as this machine does, but by no path that the daemon cannot see. */
#include "control/client.h"
#include "exec/loopback.h"
#include "exec/network.h"
#include "exec/proxy.h"
#include "policy/address_class.h"
#include "policy/file.h"
#include "policy/pattern.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define RESOLV_CONF "/etc/resolv.conf"
#define RESOLVERS_USED 3 /* by the C library */
#define STATIC_HOSTS 1000
#define STATIC_ADDRESSES 16

/* The uplink stands in for the first server of each family, which may therefore be on loopback. */
static char *rewrite_resolv_conf(json_t *resolvers) {
	AUTO_FREE char *line = NULL;
	char *text = NULL, server[INET6_ADDRSTRLEN];
	size_t size, capacity = 0;
	bool seen[2] = { false, false };
	FILE *out = must(open_memstream(&text, &size)), *in = fopen(RESOLV_CONF, "re");
	while (in && getline(&line, &capacity, in) > 0) {
		struct address address;
		if (sscanf(line, "nameserver %45[0-9a-fA-F.:]", server) != 1) {
			fprintf(out, "%.*s\n", (int)strcspn(line, "\n"), line);
			continue;
		}
		if (!address_parse(server, &address) || json_array_size(resolvers) >= RESOLVERS_USED)
			continue;
		bool ipv6 = address.family == AF_INET6;
		if (!seen[ipv6])
			text_copy(server, sizeof server, ipv6 ? UPLINK_RESOLVER6 : UPLINK_RESOLVER4);
		else if (address_class_of(&address) == ADDRESS_CLASS_NEVER)
			continue;
		seen[ipv6] = true;
		fprintf(out, "nameserver %s\n", server);
		json_array_append_new(resolvers, json_text(server));
	}
	if (!json_array_size(resolvers)) {
		fputs("nameserver " UPLINK_RESOLVER4 "\n", out);
		json_array_append_new(resolvers, json_text(UPLINK_RESOLVER4));
	}
	if (in)
		fclose(in);
	fclose(out);
	return must(text);
}

static void add_static_host(json_t *hosts, const char *text, const struct address *address) {
	char name[HOST_SIZE];
	if (pattern_parse(text, PATTERN_NAME, name) || address_parse(name, &(struct address){ 0 }))
		return;
	json_t *addresses = json_object_get(hosts, name);
	if (!addresses && json_object_size(hosts) < STATIC_HOSTS)
		addresses = put_array(hosts, name);
	if (addresses && json_array_size(addresses) < STATIC_ADDRESSES)
		json_array_append_new(addresses, json_text(address_text(address).text));
}

/* The command finds these without a lookup. They bind names, and allow nothing. */
static void read_etc_hosts(json_t *hosts) {
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	FILE *in = fopen("/etc/hosts", "re");
	while (in && getline(&line, &capacity, in) > 0) {
		struct address address;
		char *rest;
		line[strcspn(line, "#")] = '\0';
		const char *word = strtok_r(line, " \t\r\n", &rest);
		if (!word || !address_parse(word, &address) ||
		    address_class_of(&address) == ADDRESS_CLASS_NEVER)
			continue;
		while ((word = strtok_r(NULL, " \t\r\n", &rest)))
			add_static_host(hosts, word, &address);
	}
	if (in)
		fclose(in);
}

json_t *exec_network_configure(const char *const *policy_paths, size_t policy_count, bool audit,
                               char **resolv_conf) {
	AUTO_JSON json_t *root =
		must(json_pack("{ssssss}", "state_dir", "/run/state", "socket",
	                       "/run/control/" EXEC_SOCKET_NAME, "mode", audit ? "audit" : "enforce"));
	AUTO(report_forget) struct said *said = NULL;
	*resolv_conf = rewrite_resolv_conf(put_array(root, "resolvers"));
	read_etc_hosts(put_object(root, "hosts"));
	AUTO_FREE char *text = json_line(root);
	AUTO_FD int file = memfd_create("egwd.yaml", MFD_CLOEXEC);
	if (file < 0 || dprintf(file, "%s", text) < 0) {
		fail("cannot write the configuration: %m");
		return NULL;
	}
	AUTO_FREE char *path = must_format("/proc/self/fd/%d", file);
	AUTO_FREE char *faults = NULL;
	size_t size;
	struct report report = { .to = must(open_memstream(&faults, &size)), .said = &said };
	struct config *config = config_load(path, &report);

	AUTO_FREE struct policy_file *files = must_alloc((policy_count + 1) * sizeof *files);
	struct address addresses[2];
	address_parse(INNER_ADDRESS4, &addresses[0]);
	address_parse(INNER_ADDRESS6, &addresses[1]);
	for (size_t i = 0; i < policy_count; i++)
		file_read(policy_paths[i], POLICY_FILE_SIZE, &(struct place){ .report = &report }, &files[i]);
	const struct attachment sandbox = { .name = EXEC_DEFAULT_NAME,
		                            .interface = "exec0",
		                            .addresses = addresses,
		                            .address_count = COUNT(addresses),
		                            .files = files,
		                            .file_count = policy_count };
	const struct sandbox_config *attached =
		config && !report.errors ? config_attach(config, &sandbox, &report) : NULL;
	AUTO_JSON json_t *request =
		must(json_pack("{sssss[ss]}", "caller", UPLINK_HOST4, "interface", sandbox.interface,
	                       "addresses", INNER_ADDRESS4, INNER_ADDRESS6));
	json_t *policies = put_array(request, "policies");
	EACH(each, files, policy_count) {
		if (attached)
			request_add_policy(policies, each->path, each);
		file_release(each);
	}
	fclose(report.to);
	fputs(faults, stderr);
	json_t *setup =
		attached ? must(json_pack("{sOsOs[]}", "config", root, "request", request, "loopback_ports"))
			 : NULL;
	if (setup) {
		loopback_configure(setup, attached->policy);
		exec_follow_proxies(setup);
	}
	config_free(config);
	return setup;
}

bool unshare_mounts(void) {
	return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
}

static bool write_file(const char *path, const char *text) {
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	return fd >= 0 && fchmod(fd, 0644) == 0 && dprintf(fd, "%s", text) >= 0;
}

/* If the file was in a hidden folder, there is room for ours. Otherwise /proc briefly lends its place. */
static bool replace_file(const char *path, const char *text) {
	bool placed = access(path, F_OK) < 0
	                      ? write_file(path, text)
	                      : mount("egwd", "/proc", "tmpfs", MS_NOSUID | MS_NODEV, NULL) == 0 &&
	                                write_file("/proc/file", text) &&
	                                mount("/proc/file", path, NULL, MS_BIND, NULL) == 0 &&
	                                umount("/proc") == 0;
	return placed || !fail("cannot give the command its own %s: %m", path);
}

bool exec_network_mount_names(const json_t *setup, const char *resolv_conf) {
	AUTO_FREE char *hosts = loopback_hosts_file(setup);
	AUTO_FREE char *hosts_target = realpath("/etc/hosts", NULL);
	AUTO_FREE char *target = realpath(RESOLV_CONF, NULL);
	if (!target)
		return !fail(RESOLV_CONF ": %m\n  fix: make that file, and name a DNS server in it");
	if (!unshare_mounts())
		return !fail("cannot make a mount namespace: %m");
	return exec_network_hide_sockets() && replace_file(target, resolv_conf) &&
	       (!hosts || !hosts_target || replace_file(hosts_target, hosts));
}
