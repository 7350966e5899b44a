/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Both ends of the benchmark's traffic. A client sends the TLS hello that it read from stdin, and the server
 * answers with one byte. There is no cryptography, which would hide the cost of what lies between them. The
 * client's next byte says what the server is to do.
 *
 *	load serve ADDRESS PORT
 *	load upload|download|echo|connect|flood|lookups ADDRESS PORT MILLISECONDS THREADS
 *	load hold ADDRESS PORT MILLISECONDS FLOWS FIRST_SOURCE SOURCES
 *
 * The second prints a rate, p50 and p99 in microseconds, and a count. The third prints a line when
 * all are open.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 256 * 1024, SMALL = 64, SAMPLES = 1 << 20, THREADS = 64, FDS = 1 << 20 };

static struct addrinfo *server;
static char hello[4096], block[BLOCK];
static size_t hello_size;
static const char *mode;
static double deadline;

static double now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int open_socket(int flags) {
	int fd = socket(server->ai_family, SOCK_STREAM | flags, 0), on = 1;
	if (fd < 0 || fd >= FDS)
		err(1, "socket");
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	return fd;
}

/* Returns whether the connection goes on. */
static bool serve_one(int poller, int fd, char *task) {
	if (*task == 'D')
		return send(fd, block, sizeof block, MSG_NOSIGNAL) > 0 || errno == EAGAIN;
	ssize_t size = recv(fd, block, sizeof block, 0);
	if (size <= 0)
		return size < 0 && errno == EAGAIN;
	if (!*task) {
		*task = '?';
		return send(fd, "!", 1, MSG_NOSIGNAL) == 1;
	}
	if (*task == '?')
		*task = block[0];
	if (*task == 'D')
		epoll_ctl(poller, EPOLL_CTL_MOD, fd, &(struct epoll_event){ EPOLLOUT, { .fd = fd } });
	return *task != 'E' || send(fd, block, (size_t)size, MSG_NOSIGNAL) == size;
}

static void serve(void) {
	static char tasks[FDS];
	struct epoll_event events[64];
	int listener = open_socket(SOCK_NONBLOCK), poller = epoll_create1(0);
	setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int));
	if (bind(listener, server->ai_addr, server->ai_addrlen) < 0 || listen(listener, 4096) < 0)
		err(1, "listen");
	epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){ EPOLLIN, { .fd = listener } });
	for (int count; (count = epoll_wait(poller, events, 64, 3600 * 1000)) > 0;)
		for (int i = 0; i < count; i++) {
			int fd = events[i].data.fd;
			if (fd != listener) {
				if (!serve_one(poller, fd, &tasks[fd]))
					close(fd);
			} else if ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0 && fd < FDS) {
				tasks[fd] = 0;
				epoll_ctl(poller, EPOLL_CTL_ADD, fd,
				          &(struct epoll_event){ EPOLLIN, { .fd = fd } });
			}
		}
}

static int greet(const struct sockaddr_in6 *source) {
	const struct timeval patience = { .tv_sec = 10 };
	int fd = open_socket(0), on = 1;
	char answer;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
	if (source && (setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof on) < 0 ||
	               setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on) < 0 ||
	               bind(fd, (const struct sockaddr *)source, sizeof *source) < 0))
		err(1, "bind");
	if (connect(fd, server->ai_addr, server->ai_addrlen) < 0 ||
	    send(fd, hello, hello_size, MSG_NOSIGNAL) < 0 || recv(fd, &answer, 1, 0) != 1 || answer != '!')
		err(1, "the connection did not get through");
	return fd;
}

static int open_datagrams(void) {
	int fd = socket(server->ai_family, SOCK_DGRAM, 0);
	if (fd < 0 || connect(fd, server->ai_addr, server->ai_addrlen) < 0)
		err(1, "socket");
	return fd;
}

struct worker {
	pthread_t thread;
	double done; /* bytes, or turns */
	size_t count;
	float *samples;
};

static ssize_t take_turn(int fd) {
	static const char query[] = "id\1\0\0\1\0\0\0\0\0\0\4sink\7example\3com\0\0\1\0\1";
	char small[SMALL] = "E";
	switch (*mode) {
	case 'u':
		return send(fd, block, sizeof block, MSG_NOSIGNAL);
	case 'd':
		return recv(fd, block, sizeof block, 0);
	case 'e':
		return send(fd, small, SMALL, MSG_NOSIGNAL) == SMALL &&
		       recv(fd, small, SMALL, MSG_WAITALL) == SMALL;
	case 'l':
		return send(fd, query, sizeof query - 1, 0) > 0;
	case 'f': /* a SYN, whatever becomes of it */
		fd = open_socket(SOCK_NONBLOCK);
		(void)!connect(fd, server->ai_addr, server->ai_addrlen);
		return close(fd) == 0;
	default:
		return close(greet(NULL)) == 0;
	}
}

static void *work(void *argument) {
	struct worker *worker = argument;
	int fd = *mode == 'c' || *mode == 'f' ? -1 : *mode == 'l' ? open_datagrams() : greet(NULL);
	if (*mode == 'u' || *mode == 'd')
		send(fd, *mode == 'u' ? "U" : "D", 1, MSG_NOSIGNAL);
	for (double start; (start = now()) < deadline || !worker->count;) {
		ssize_t done = take_turn(fd);
		if (done <= 0)
			err(1, "the connection broke");
		worker->done += (double)done;
		if (worker->count < SAMPLES)
			worker->samples[worker->count++] = (float)((now() - start) * 1e6);
	}
	return NULL;
}

static int ascending(const void *a, const void *b) {
	return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void measure(size_t threads) {
	static struct worker workers[THREADS];
	float *samples = calloc(threads * SAMPLES, sizeof *samples);
	double start = now(), done = 0;
	size_t count = 0;
	for (size_t i = 0; i < threads; i++) {
		workers[i].samples = samples + i * SAMPLES;
		if (!samples || pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
			errx(1, "cannot start a thread");
	}
	for (size_t i = 0; i < threads; i++) {
		pthread_join(workers[i].thread, NULL);
		done += workers[i].done;
	}
	double rate = done / (now() - start);
	for (size_t i = 0; i < threads; count += workers[i++].count)
		memmove(samples + count, workers[i].samples, workers[i].count * sizeof *samples);
	qsort(samples, count, sizeof *samples, ascending);
	printf("%f %f %f %f\n", rate, (double)samples[count / 2], (double)samples[count * 99 / 100], done);
	free(samples);
}

static void hold(unsigned long flows, const char *first_source, unsigned long sources, double seconds) {
	struct sockaddr_in6 source = { .sin6_family = AF_INET6 };
	if (inet_pton(AF_INET6, first_source, &source.sin6_addr) != 1 || !sources)
		errx(2, "the sources are an IPv6 address and a count");
	uint32_t first = ntohl(source.sin6_addr.s6_addr32[3]);
	for (unsigned long i = 0; i < flows; i++) {
		source.sin6_addr.s6_addr32[3] = htonl(first + (uint32_t)(i % sources));
		greet(&source);
	}
	puts("open");
	fflush(stdout);
	sleep((unsigned)seconds);
}

int main(int argc, char **argv) {
	const struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
		                          .ai_socktype = SOCK_STREAM };
	if (argc < 4 || getaddrinfo(argv[2], argv[3], &numeric, &server) != 0)
		errx(2, "see the head of load.c for the usage");
	mode = argv[1];
	if (argc == 4) {
		serve();
		return 0;
	}
	hello_size = fread(hello, 1, sizeof hello, stdin);
	double seconds = strtod(argv[4], NULL) / 1000;
	unsigned long count = argc > 5 ? strtoul(argv[5], NULL, 10) : 0;
	deadline = now() + seconds;
	if (argc == 8)
		hold(count, argv[6], strtoul(argv[7], NULL, 10), seconds);
	else if (count >= 1 && count <= THREADS)
		measure(count);
	else
		errx(2, "see the head of load.c for the usage");
	return 0;
}
