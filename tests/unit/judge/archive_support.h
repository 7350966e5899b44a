/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A history or a store in a folder of its own. */
#pragma once

#include "../policy/support.h"
#include "store/archive.h"
#include "store/archive_file.h"

#include <unistd.h>

#define AUTO_FOLDER AUTO(folder_remove)
#define WAIT_AT_MOST_MS 60000

static inline char *folder_new(void) {
	return must(mkdtemp(must_copy("/tmp/egwd-test-XXXXXX")));
}

static inline void folder_remove(char **folder) {
	static const char *const names[] = { ARCHIVE_NAME, ARCHIVE_NAME "-journal", "state.db" };
	EACH(name, names, COUNT(names)) {
		AUTO_FREE char *path = must_format("%s/%s", *folder, *name);
		unlink(path);
	}
	rmdir(*folder);
	free(*folder);
}

static inline void await_written(struct archive *archive) {
	uint64_t mark = archive_last_mark(archive) + 1;
	assert_true(archive_put_mark(archive, mark));
	for (size_t waited_ms = 0; archive_last_mark(archive) < mark && waited_ms < WAIT_AT_MOST_MS;
	     waited_ms++)
		usleep(1000);
	assert_int_equal(archive_last_mark(archive), mark);
	assert_null(archive_fault(archive));
}
