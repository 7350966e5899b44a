/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/server.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define READ_SIZE (64 * KIB)
#define GRACE_MS SECOND_MS /* in which a client does not count as idle */

struct client {
	struct call call; /* first, so that an answer finds its client */
	struct control *control;
	TAILQ_ENTRY(client) link;
	int fd;
	sd_event_source *source;
	unsigned uid;
	bool waiting, last;
	uint64_t active_ms;
	char *in, *out;
	size_t in_size, out_size, sent;
};

static const struct {
	const char *file, *user;
} roles[ROLE_COUNT] = {
	[ROLE_MIDDLEWARE] = { "middleware.sock", "egwd-middleware" },
	[ROLE_CLUSTER] = { "cluster.sock", "egwd-cluster" },
	[ROLE_SHARE] = { "share.sock", "egwd-share" },
	[ROLE_DOCKER] = { "docker.sock", "egwd-docker" },
};

/* One for each role. */
struct control {
	struct control_server *server;
	char *path;
	uid_t guest; /* admitted beside root and the daemon's own */
	int fd;
	struct stat bound; /* what was at the path when it began to listen */
	bool paused, lost;
	sd_event_source *source;
	TAILQ_HEAD(, client) clients;
	size_t count;
};

static void resume(struct control *control) {
	if (!control->paused)
		sd_event_source_set_enabled(control->source, SD_EVENT_ON);
}

static void hang_up(struct client *client) {
	struct control *control = client->control;
	TAILQ_REMOVE(&control->clients, client, link);
	control->count--;
	resume(control);
	sd_event_source_disable_unref(client->source);
	close(client->fd);
	json_decref(client->call.request);
	free(client->in);
	free(client->out);
	free(client);
}

/* Returns false if the connection is broken. */
static bool send_some(struct client *client) {
	ssize_t size =
		send(client->fd, client->out + client->sent, client->out_size - client->sent, MSG_NOSIGNAL);
	if (size < 0)
		return errno == EAGAIN;
	client->sent += (size_t)size;
	client->active_ms = boot_clock_ms();
	if (client->sent == client->out_size) {
		free(client->out);
		client->out = NULL;
	}
	return true;
}

static void answer(struct call *call, json_t *reply) {
	struct client *client = (struct client *)call;
	client->out = json_line(reply);
	client->out_size = strlen(client->out);
	client->sent = 0;
	client->waiting = false;
	json_decref(reply);
	/* Hanging up and taking the next request are left to the loop. */
	if (!client->last && !client->in_size)
		send_some(client);
	sd_event_source_set_io_events(client->source, client->out ? EPOLLOUT : EPOLLIN);
	sd_event_source_set_enabled(client->source, SD_EVENT_ON);
	client->active_ms = boot_clock_ms();
}

static void turn_away(struct client *client, int status, const char *why) {
	client->last = true;
	call_finish(&client->call, status, "%s", why);
}

/* `fresh` is how many bytes at the end have not been searched yet. */
static void take_request(struct client *client, size_t fresh) {
	const char *end = fresh ? memchr(client->in + client->in_size - fresh, '\n', fresh) : NULL;
	if (!end) {
		if (client->in_size > CONTROL_REQUEST_SIZE)
			turn_away(client, EXIT_USAGE, "the request is larger than 8 MiB");
		return;
	}
	size_t size = (size_t)(end + 1 - client->in);
	json_decref(client->call.request);
	client->call.request = json_loadb(client->in, size, JSON_REJECT_DUPLICATES, NULL);
	client->in_size -= size;
	memmove(client->in, end + 1, client->in_size);
	if (!json_is_object(client->call.request)) {
		turn_away(client, EXIT_USAGE, "the request is not a JSON object");
		return;
	}
	client->waiting = true;
	call_name_caller(&client->call, client->uid);
	client->call.unapplied = false;
	client->control->server->serve(client->control->server->context, &client->call);
	if (client->waiting)
		sd_event_source_set_enabled(client->source, SD_EVENT_OFF);
}

static bool receive(struct client *client) {
	client->in = must(realloc(client->in, client->in_size + READ_SIZE));
	ssize_t size = recv(client->fd, client->in + client->in_size, READ_SIZE, 0);
	if (size <= 0)
		return size < 0 && errno == EAGAIN;
	client->in_size += (size_t)size;
	take_request(client, (size_t)size);
	return true;
}

static bool transmit(struct client *client) {
	if (!send_some(client))
		return false;
	if (client->out)
		return true;
	if (client->last)
		return false;
	sd_event_source_set_io_events(client->source, EPOLLIN);
	take_request(client, client->in_size);
	return true;
}

static int on_client(sd_event_source *source, int fd, uint32_t events, void *context) {
	struct client *client = context;
	(void)source, (void)fd, (void)events;
	if (!(client->out ? transmit(client) : receive(client)))
		hang_up(client);
	return 0;
}

/* The socket's mode says the same, but an operator can loosen that by accident. */
static bool is_trusted(int fd, const struct ucred *peer) {
	gid_t groups[1024];
	socklen_t size = sizeof groups;
	if (peer->uid == 0 || peer->uid == geteuid() || peer->gid == getegid())
		return true;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
		return false;
	EACH(group, groups, size / sizeof *groups)
		if (*group == getegid())
			return true;
	return false;
}

static bool is_idle(const struct client *client, uint64_t for_ms) {
	int unread = 0;
	/* A request may be waiting for the loop to get to it. */
	return !client->waiting && boot_clock_ms() > client->active_ms + for_ms &&
	       (client->out || ioctl(client->fd, FIONREAD, &unread) < 0 || !unread);
}

/* Idle connections must not keep an operator out. */
static bool make_room(struct control *control) {
	TAILQ_EACH_SAFE(client, &control->clients, link)
		if (control->count >= CONTROL_CLIENTS && is_idle(client, GRACE_MS))
			hang_up(client);
	return control->count < CONTROL_CLIENTS;
}

static void refuse_connection(int fd, const char *why) {
	dprintf(fd, "{\"status\":1,\"message\":\"%s\"}\n", why);
	close(fd);
}

static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context) {
	struct control *control = context;
	struct control_server *server = control->server;
	struct ucred peer;
	socklen_t size = sizeof peer;
	(void)events;
	/* The rest wait their turn in the listener's backlog. */
	if (!make_room(control))
		return sd_event_source_set_enabled(source, SD_EVENT_OFF);
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd < 0)
		return 0;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    !(peer.uid == control->guest || is_trusted(fd, &peer))) {
		refuse_connection(fd, "permission denied: only root and the daemon's own user and group may "
		                      "use this socket");
		return 0;
	}
	struct client *client = must_alloc(sizeof *client);
	*client = (struct client){ .control = control,
		                   .call = { .role = (enum caller_role)(control - server->sockets),
		                             .answer = answer },
		                   .fd = fd,
		                   .uid = peer.uid,
		                   .active_ms = boot_clock_ms() };
	TAILQ_INSERT_TAIL(&control->clients, client, link);
	control->count++;
	if (sd_event_add_io(server->loop, &client->source, fd, EPOLLIN, on_client, client) < 0)
		hang_up(client);
	return 0;
}

static int listen_on(struct control *control) {
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat existing;
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (strlen(control->path) >= sizeof address.sun_path)
		return -ENAMETOOLONG;
	text_copy(address.sun_path, sizeof address.sun_path, control->path);
	if (lstat(control->path, &existing) == 0 && S_ISSOCK(existing.st_mode))
		unlink(control->path);
	/* A guest is in no group of the daemon's, so there only the peer's credentials decide. */
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
	    chmod(control->path, control->guest ? 0666 : 0660) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    lstat(control->path, &control->bound) < 0)
		return -errno;
	control->source = sd_event_source_disable_unref(control->source);
	release_fd(&control->fd);
	control->fd = fd;
	fd = -1;
	int error = sd_event_add_io(control->server->loop, &control->source, control->fd, EPOLLIN,
	                            on_connection, control);
	return error < 0 || !control->paused ? error
	                                     : sd_event_source_set_enabled(control->source, SD_EVENT_OFF);
}

static char *folder_of(const char *path) {
	AUTO_FREE char *copy = must_copy(path);
	return must_copy(dirname(copy));
}

int control_open(struct control_server *server, const char *path) {
	AUTO_FREE char *folder = folder_of(path);
	int error = make_folders(folder, 0755) < 0 ? -errno : 0;
	server->sockets = must_alloc(ROLE_COUNT * sizeof *server->sockets);
	for (enum caller_role role = 0; role < ROLE_COUNT; role++) {
		struct control *control = &server->sockets[role];
		const struct passwd *guest = roles[role].user ? getpwnam(roles[role].user) : NULL;
		*control = (struct control){ .server = server, .guest = guest ? guest->pw_uid : 0, .fd = -1 };
		control->path =
			roles[role].file ? must_format("%s/%s", folder, roles[role].file) : must_copy(path);
		TAILQ_INIT(&control->clients);
		error = error < 0 ? error : listen_on(control);
	}
	return error;
}

void control_take_commands(struct control_server *server, bool on) {
	for (enum caller_role role = 0; role < ROLE_COUNT; role++)
		if (role != ROLE_MIDDLEWARE && role != ROLE_SHARE) {
			server->sockets[role].paused = !on;
			sd_event_source_set_enabled(server->sockets[role].source,
			                            on ? SD_EVENT_ON : SD_EVENT_OFF);
		}
}

static bool is_in_place(const struct control *control) {
	struct stat found;
	return lstat(control->path, &found) == 0 && is_same_file(&found, &control->bound);
}

/* Two daemons that share a folder must not take a socket from each other for ever. */
static bool someone_listens(const char *path) {
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	text_copy(address.sun_path, sizeof address.sun_path, path);
	return connect(fd, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN;
}

static void put_back(struct control *control) {
	struct control_server *server = control->server;
	AUTO_FREE char *folder = folder_of(control->path);
	int error = make_folders(folder, 0755) < 0 ? -errno : 0;
	const char *systemds = getenv("RUNTIME_DIRECTORY");
	if (error && systemds && strcmp(systemds, folder) == 0) {
		log_warning(server->log, "%s was removed; stopping, so that systemd makes it again", folder);
		sd_event_exit(server->loop, 0);
		return;
	}
	if (!error)
		error = someone_listens(control->path) ? -EADDRINUSE : listen_on(control);
	if (error >= 0)
		log_warning(server->log, "%s was removed or replaced; listening there again", control->path);
	else if (!control->lost)
		log_warning(server->log,
		            "cannot listen on %s any more: %s\n  fix: clear the way, or restart egwd",
		            control->path, strerror(-error));
	control->lost = error < 0;
}

void control_tick(struct control_server *server) {
	TAILQ_EACH_SAFE(client, &server->sockets[ROLE_OPERATOR].clients, link)
		if (is_idle(client, CONTROL_IDLE_MS))
			hang_up(client);
	EACH(control, server->sockets, ROLE_COUNT) {
		if (!is_in_place(control))
			put_back(control);
		resume(control);
	}
}

void control_close(struct control_server *server) {
	EACH(control, server->sockets, server->sockets ? ROLE_COUNT : 0) {
		TAILQ_EACH_SAFE(client, &control->clients, link) {
			if (client->out)
				send_some(client);
			hang_up(client);
		}
		if (is_in_place(control))
			unlink(control->path);
		sd_event_source_disable_unref(control->source);
		release_fd(&control->fd);
		free(control->path);
	}
	free(server->sockets);
	server->sockets = NULL;
}
