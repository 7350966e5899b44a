/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "exec/network.h"

#include "base/child.h"
#include "base/privilege.h"
#include "base/program.h"
#include "exec/loopback.h"
#include "kernel/netlink.h"
#include "kernel/ruleset.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MS MINUTE_MS
/* Not the caller's, where the command may have left programs for root to run. */
#define TRUSTED_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* slirp4netns turns some addresses into this machine's loopback. Not even audit mode may reach those. */
static const char uplink_rules[] =
	"table inet uplink {\n"
	"chain forward { type filter hook forward priority 0\n"
	"  ip daddr " UPLINK_RESOLVER4 " meta l4proto { tcp, udp } th dport 53 accept\n"
	"  ip6 daddr " UPLINK_RESOLVER6 " meta l4proto { tcp, udp } th dport 53 accept\n"
	"  oifname tap0 ip daddr { 0.0.0.0/8, 127.0.0.0/8, 169.254.0.0/16, " UPLINK_NET4 " } reject\n"
	"  oifname tap0 ip6 daddr { ::/8, fd00::/64 } ip6 daddr != 64:ff9b::/32 reject\n"
	"}\n"
	"chain postrouting { type nat hook postrouting priority 100; oifname tap0 masquerade; }\n"
	"}\n";

static bool load_rules(const char *rules) {
	AUTO_FREE char *complaint = NULL;
	return ruleset_run(rules, &complaint) == 0 ||
	       !fail("cannot load the uplink's rules\n%s  fix: install nftables, and load nft_nat, nft_masq "
	             "and "
	             "nft_reject_inet",
	             complaint ?: "");
}

static bool set_sysctl(const char *key, char value) {
	AUTO_FREE char *path = must_format("/proc/sys/net/%s", key);
	AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd >= 0 && write(fd, &value, 1) == 1;
}

static int this_namespace(void) {
	return open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
}

static int new_namespace(int outer) {
	if (unshare(CLONE_NEWNET) < 0)
		return -1;
	set_sysctl("ipv6/conf/default/accept_dad", '0');
	set_sysctl("ipv6/conf/default/accept_ra", '0');
	int namespace = this_namespace();
	if (setns(outer, CLONE_NEWNET) < 0)
		abort();
	return namespace;
}

/* In a session of its own, so that the terminal's signals reach only the command. */
static pid_t fork_helper(void) {
	pid_t parent = getpid(), pid = fork();
	if (pid < 0)
		fail("cannot start a process: %m");
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	AUTO_FD int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (getppid() != parent || setsid() < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
	    dup2(nothing, STDOUT_FILENO) < 0 || clearenv() != 0 || setenv("PATH", TRUSTED_PATH, 1) < 0)
		_exit(EXIT_FAILURE);
	return 0;
}

static bool succeeds(pid_t pid) {
	int status;
	return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

static bool run_ip(const char *commands) {
	int status = child_run((const char *const[]){ "ip", "-batch", "-", NULL }, commands, STDERR_FILENO,
	                       PATIENCE_MS);
	if (status == -ENOENT)
		fail("exec needs the program ip\n  fix: install iproute2");
	else if (status)
		fail("cannot set up the command's interfaces\n  fix: load veth (CONFIG_VETH)");
	return status == 0;
}

/* loopback.h describes the way. */
static bool open_loopback(const struct exec_network *exec_network, const char *ports) {
	AUTO_FREE char *middle = must_format(
		"insert rule inet uplink forward ip daddr " UPLINK_HOST4 " tcp dport { %s } accept\n", ports);
	AUTO_FREE char *inner = must_format("table ip loopback {\n"
	                                    "chain output { type nat hook output priority -100\n"
	                                    "  ip daddr 127.0.0.1 tcp dport { %s } dnat to " UPLINK_HOST4 "\n"
	                                    "}\n"
	                                    "chain postrouting { type nat hook postrouting priority 100\n"
	                                    "  ip saddr 127.0.0.0/8 ip daddr " UPLINK_HOST4 " masquerade\n"
	                                    "}\n}\n",
	                                    ports);
	return setns(exec_network->middle, CLONE_NEWNET) == 0 && load_rules(middle) &&
	       setns(exec_network->inner, CLONE_NEWNET) == 0 && load_rules(inner) &&
	       (set_sysctl("ipv4/conf/eth0/route_localnet", '1') || !fail("cannot route the loopback: %m"));
}

static bool wire(const struct exec_network *exec_network) {
	/* The kernel is slow to notice the carrier of a pair whose ends have the same index. */
	AUTO_FREE char *middle =
		must_format("link add exec0 index 10 type veth peer name eth0 index 11 netns /proc/%d/fd/%d\n"
	                    "link set exec0 up\naddress add 192.0.0.65/30 dev exec0\n",
	                    getpid(), exec_network->inner);
	if (setns(exec_network->middle, CLONE_NEWNET) < 0 || !set_sysctl("ipv4/ip_forward", '1'))
		return !fail("cannot turn on forwarding in a new namespace: %m");
	bool ipv6 = set_sysctl("ipv6/conf/all/forwarding", '1');
	if (!run_ip(middle) || (ipv6 && !run_ip("address add fd65:6777:64::1/64 dev exec0 nodad\n"
	                                        "address add fd00::100/64 dev tap0 nodad\n"
	                                        "route add default via fd00::2\n")))
		return false;
	return load_rules(uplink_rules) && setns(exec_network->inner, CLONE_NEWNET) == 0 &&
	       run_ip("link set lo up\nlink set eth0 up\naddress add " INNER_ADDRESS4 "/30 dev eth0\n"
	              "route add default via 192.0.0.65\n") &&
	       (!ipv6 || run_ip("address add " INNER_ADDRESS6 "/64 dev eth0 nodad\n"
	                        "route add default via fd65:6777:64::1\n"));
}

static void become_uplink(int middle, int ready, int tether, int log, bool loopback) {
	AUTO_FREE char *namespace = must_format("/proc/%d/fd/%d", getppid(), middle);
	AUTO_FREE char *ready_option = must_format("--ready-fd=%d", dup(ready));
	AUTO_FREE char *exit_option = must_format("--exit-fd=%d", dup(tether));
	/* Its sandbox keeps only these two folders, and it must go on reading the file. */
	AUTO_FREE char *resolv_conf = realpath("/etc/resolv.conf", NULL);
	bool boxed = !resolv_conf || strncmp(resolv_conf, "/etc/", 5) == 0 ||
	             strncmp(resolv_conf, "/run/", 5) == 0;
	const char *argv[16] = { "slirp4netns",   "--configure",      ("--cidr=" UPLINK_NET4),
		                 "--enable-ipv6", "--enable-seccomp", "--netns-type=path",
		                 ready_option,    exit_option,        namespace,
		                 "tap0" };
	size_t count = 0;
	while (argv[count])
		count++;
	if (boxed)
		argv[count++] = "--enable-sandbox";
	if (!loopback)
		argv[count] = "--disable-host-loopback";
	if (unshare_mounts() && dup2(log, STDERR_FILENO) >= 0)
		execvp(argv[0], (char **)argv);
	fprintf(stderr, "slirp4netns: %m\n");
}

static bool start_uplink(struct exec_network *exec_network, bool loopback) {
	int ready[2], tether[2];
	AUTO_FD int log = memfd_create("uplink", MFD_CLOEXEC);
	if (log < 0 || pipe2(ready, O_CLOEXEC) < 0 || pipe2(tether, O_CLOEXEC) < 0)
		return !fail("cannot make a pipe: %m");
	exec_network->uplink = fork_helper();
	if (!exec_network->uplink) {
		become_uplink(exec_network->middle, ready[1], tether[0], log, loopback);
		_exit(EXIT_FAILURE);
	}
	close(ready[1]);
	close(tether[0]);
	exec_network->uplink_tether = tether[1];
	char said[1024] = "";
	bool started = poll(&(struct pollfd){ ready[0], POLLIN, 0 }, 1, PATIENCE_MS) > 0 &&
	               read(ready[0], said, 1) == 1;
	close(ready[0]);
	if (!started && pread(log, said, sizeof said - 1, 0) >= 0)
		fail("the uplink did not start\n%s  fix: install slirp4netns, and let it open /dev/net/tun",
		     said);
	return started;
}

static bool copy_program(int from, const char *name) {
	struct stat status;
	AUTO_FD int to = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0555);
	return to >= 0 && fstat(from, &status) == 0 &&
	       sendfile(to, from, NULL, (size_t)status.st_size) == status.st_size;
}

/* Gives the daemon a /run that holds only its own two folders. */
static bool mount_run(const struct instance *instance) {
	const struct {
		int fd;
		const char *name;
	} folders[] = { { open(instance->state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC), "state" },
		        { open(instance->socket_dir, O_PATH | O_DIRECTORY | O_CLOEXEC), "control" } };
	bool good =
		mount("egwd", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777") == 0 && chdir("/run") == 0;
	EACH(folder, folders, COUNT(folders)) {
		AUTO_FREE char *source = must_format("/proc/self/fd/%d", folder->fd);
		good = good && mkdir(folder->name, 0700) == 0 &&
		       mount(source, folder->name, NULL, MS_BIND, NULL) == 0;
	}
	return good;
}

/*
 * The daemon runs from copies of its programs, in a /run of its own. The originals may be in a home that it
 * cannot enter, and where the command can replace them.
 */
static int become_daemon(const json_t *setup, const struct instance *instance) {
	static const char *const programs[] = { "egwd-daemon", "egwd-parser" };
	pid_t parent = getppid();
	int originals[COUNT(programs)];
	for (size_t i = 0; i < COUNT(programs); i++) {
		AUTO_FREE char *path = program_path(programs[i]);
		originals[i] = open(path, O_RDONLY | O_CLOEXEC);
		if (originals[i] < 0)
			return fail("%s: %m\n  fix: install egwd again; it is more than one file", path);
	}
	umask(022);
	bool placed = unshare_mounts() && mount_run(instance) &&
	              json_dump_file(json_object_get(setup, "config"), "egwd.yaml", 0) == 0 &&
	              json_dump_file(json_object_get(setup, "request"), "request.json", 0) == 0;
	for (size_t i = 0; i < COUNT(programs); i++)
		placed = placed && copy_program(originals[i], programs[i]);
	/* A change of user clears the signal, so it is set again. */
	if (placed && privilege_become_if_able(NOBODY, NOBODY, DAEMON_CAPABILITIES) &&
	    prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
		execl("/run/egwd-daemon", "egwd-daemon", "egwd.yaml", "request.json", NULL);
	return fail("cannot give the daemon a place of its own: %m");
}

static bool start_daemon(struct exec_network *exec_network, const json_t *setup,
                         const struct instance *instance) {
	int events[2];
	if (pipe2(events, O_CLOEXEC) < 0)
		return !fail("cannot make a pipe: %m");
	exec_network->daemon = fork_helper();
	if (!exec_network->daemon) {
		if (dup2(events[1], STDOUT_FILENO) < 0 || setns(exec_network->middle, CLONE_NEWNET) < 0)
			_exit(fail("cannot enter the daemon's network namespace: %m"));
		_exit(become_daemon(setup, instance));
	}
	close(events[1]);
	exec_network->events = events[0];
	return exec_network->daemon > 0;
}

static bool build(struct exec_network *exec_network, const char *loopback_ports) {
	exec_network->outer = this_namespace();
	if (exec_network->outer < 0 || (exec_network->middle = new_namespace(exec_network->outer)) < 0 ||
	    (exec_network->inner = new_namespace(exec_network->outer)) < 0)
		return !fail("cannot make a network namespace: %m\n  fix: run it with sudo");
	if (!start_uplink(exec_network, loopback_ports))
		return false;
	pid_t wiring = fork_helper();
	if (!wiring)
		_exit(!wire(exec_network) ||
		      (loopback_ports && !open_loopback(exec_network, loopback_ports)));
	if (!succeeds(wiring))
		return false;
	int error = setns(exec_network->middle, CLONE_NEWNET) < 0
	                    ? -errno
	                    : conntrack_open(&exec_network->conntrack, 0);
	if (setns(exec_network->outer, CLONE_NEWNET) < 0)
		abort();
	netlink_close(&exec_network->conntrack.events);
	return !error || !fail("cannot reach conntrack: %s\n  fix: see `egwd doctor`", strerror(-error));
}

bool exec_network_open(struct exec_network *exec_network, const json_t *setup,
                       const struct instance *instance) {
	AUTO_FREE char *loopback_ports = loopback_ports_text(setup);
	put_text(json_object_get(setup, "request"), "name", instance->name);
	return build(exec_network, loopback_ports) && start_daemon(exec_network, setup, instance);
}

static void end_helper(pid_t pid) {
	if (pid > 0 && kill(pid, SIGKILL) == 0)
		waitpid(pid, NULL, 0);
}

void exec_network_close(struct exec_network *exec_network) {
	end_helper(exec_network->uplink);
	end_helper(exec_network->daemon);
	conntrack_close(&exec_network->conntrack);
	release_fd(&exec_network->uplink_tether);
	release_fd(&exec_network->events);
	release_fd(&exec_network->inner);
	release_fd(&exec_network->middle);
	release_fd(&exec_network->outer);
}
