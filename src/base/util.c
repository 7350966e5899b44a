/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/util.h"

#include "base/escape.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void release_memory(void *pointer_to_pointer) {
	free(*(void **)pointer_to_pointer);
}

void release_fd(int *fd) {
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

void *must(void *allocation) {
	if (!allocation) {
		fputs("egwd: out of memory\n", stderr);
		abort();
	}
	return allocation;
}

void *must_alloc(size_t size) {
	return must(calloc(1, size ? size : 1));
}

char *must_copy(const char *text) {
	return must(strdup(text));
}

char *must_vformat(const char *format, va_list arguments) {
	char *text = NULL;
	return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *must_format(const char *format, ...) {
	va_list arguments;
	va_start(arguments, format);
	char *text = must_vformat(format, arguments);
	va_end(arguments);
	return text;
}

void *must_grow(void *array, size_t count, size_t item_size) {
	/* The capacity is the next power of two, so it need not be stored. */
	if ((count & (count - 1)) == 0)
		array = must(reallocarray(array, count ? 2 * count : 1, item_size));
	memset((char *)array + count * item_size, 0, item_size);
	return array;
}

void text_copy(char *to, size_t size, const char *from) {
	size_t length = strnlen(from, size - 1);
	memcpy(to, from, length);
	to[length] = '\0';
}

struct words size_text(uint64_t bytes) {
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	struct words out;
	size_t unit = 0;
	while (unit + 1 < COUNT(units) && bytes >> (10 * (unit + 1)))
		unit++;
	uint64_t one = UINT64_C(1) << (10 * unit);
	snprintf(out.text, sizeof out.text, "%.*f %s", bytes % one ? 1 : 0, (double)bytes / (double)one,
	         units[unit]);
	return out;
}

struct words duration_text(uint64_t seconds) {
	static const struct {
		uint64_t seconds;
		const char *name;
	} units[] = { { 86400, "day" }, { 3600, "hour" }, { 60, "minute" }, { 1, "second" } };
	struct words out;
	size_t unit = 0;
	while (unit + 1 < COUNT(units) && seconds < units[unit].seconds)
		unit++;
	uint64_t count = seconds / units[unit].seconds;
	snprintf(out.text, sizeof out.text, "%" PRIu64 " %s%s", count, units[unit].name,
	         count == 1 ? "" : "s");
	return out;
}

int make_folders(const char *path, unsigned mode) {
	AUTO_FREE char *parent = must_copy(path);
	int cause = ENOENT; /* of a parent's absence */
	for (char *slash = strchr(parent, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(parent, 0755) < 0 && errno != EEXIST && errno != ENOENT)
			cause = errno;
		*slash = '/';
	}
	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return 0;
	if (errno == ENOENT)
		errno = cause;
	return -1;
}

struct words file_words(const char *path) {
	struct words out = { "" };
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && read(fd, out.text, sizeof out.text - 1) > 0)
		out.text[strcspn(out.text, "\n")] = '\0';
	return out;
}

#define MILLISECOND_NS 1000000

static uint64_t clock_ns(clockid_t clock) {
	struct timespec now;
	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND_MS * MILLISECOND_NS + (uint64_t)now.tv_nsec;
}

uint64_t boot_clock_ns(void) {
	return clock_ns(CLOCK_BOOTTIME);
}

uint64_t boot_clock_ms(void) {
	return boot_clock_ns() / MILLISECOND_NS;
}

double unix_time(void) {
	uint64_t whole_ms = clock_ns(CLOCK_REALTIME) / MILLISECOND_NS;
	return (double)whole_ms / (double)SECOND_MS;
}

int fail(const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	AUTO_FREE char *shown = escape_text(text, true);
	fprintf(stderr, "egwd: %s\n", shown);
	return EXIT_FAILURE;
}
