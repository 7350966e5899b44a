/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EACH(item, array, count)                                                                             \
	for (__typeof__(*(array)) *item = (array); item && item < (array) + (count); item++) /* NOLINT */
#define PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define SECOND_MS UINT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

enum { EXIT_USAGE = 2 };

void release_memory(void *pointer_to_pointer);
void release_fd(int *fd);
#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_FREE AUTO(release_memory)
#define AUTO_FD AUTO(release_fd)

/*
 * Every table has a cap, so memory runs out only when the machine is already lost. These end the process
 * then, which fails closed.
 */
void *must(void *allocation) __attribute__((returns_nonnull));
void *must_alloc(size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *must_copy(const char *text) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));
char *must_vformat(const char *format, va_list arguments) PRINTF(1, 0) __attribute__((returns_nonnull));
/* In a function like printf, declares `text` as what it was asked to print. */
#define FORMAT_ARGUMENTS(text, format)                                                                       \
	va_list arguments;                                                                                   \
	va_start(arguments, format);                                                                         \
	AUTO_FREE char *text = must_vformat(format, arguments); /* NOLINT */                                 \
	va_end(arguments)
/* Makes room for one more, zeroed, item in an array that has only ever been grown this way. */
void *must_grow(void *array, size_t count, size_t item_size) __attribute__((returns_nonnull));
#define APPEND(array, count) ((array) = must_grow(array, count, sizeof *(array)), &(array)[(count)++])

static inline uint64_t less_or_zero(uint64_t amount, uint64_t less) {
	return amount > less ? amount - less : 0;
}

/* Copies what fits, and always ends the copy. */
void text_copy(char *to, size_t size, const char *from);

/* Short text returned by value, for use inside one expression: printf("%s", size_text(n).text). */
struct words {
	char text[64];
};
struct words size_text(uint64_t bytes);       /* "512 B", "1 MiB", "12.4 MiB" */
struct words duration_text(uint64_t seconds); /* "4 minutes" */

/* Like mkdir -p; `mode` is for the last folder. Returns 0, or -1 with errno set. */
int make_folders(const char *path, unsigned mode);
static inline bool is_same_file(const struct stat *a, const struct stat *b) {
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}
/* The start of a small file, less its final newline; "" if it cannot be read. */
struct words file_words(const char *path);

uint64_t boot_clock_ns(void);
uint64_t boot_clock_ms(void);
double unix_time(void); /* to the millisecond */
/* Writes "egwd: ..." to stderr and returns EXIT_FAILURE. */
int fail(const char *format, ...) PRINTF(1, 2);
