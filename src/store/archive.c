/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/archive.h"

#include "base/spool.h"
#include "store/archive_trim.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PAUSE_MS 1000 /* between commits, unless somebody waits */
#define EXPIRE_EVERY_MS (10 * MINUTE_MS)
#define EXPIRE_EVERY_EVENTS 20000
#define HEADROOM (32 * MIB)      /* within ARCHIVE_BYTES, for one commit */
#define DISK_RESERVE (256 * MIB) /* or an eighth of a small disk; state.db needs it more */
#define PIECE_SIZE (16 * KIB)

/* What passes through the spool. `size` bytes follow: a name, its NUL, and the rest. */
struct piece {
	enum piece_kind { PIECE_SAMPLE, PIECE_BASELINE, PIECE_EVENT, PIECE_MARK } kind;
	uint32_t size;
	int64_t numbers[5];
};

_Static_assert(sizeof(struct piece) + NAME_SIZE + BASELINE_HOSTS * sizeof(struct baseline_host) <= PIECE_SIZE,
               "a baseline fits");

struct archive {
	char *state_dir;
	struct spool *spool;
	int hurry_fd;

	/* The thread's. */
	struct archive_file file;
	uint64_t expire_at_ms, events_since_expiry;

	pthread_mutex_t lock; /* never held during I/O */
	bool loaded;          /* until then, the baselines are the thread's */
	uint64_t mark;
	char *fault;

	struct baseline **baselines;
	size_t baseline_count, baselines_taken;
};

static void load_baselines(struct archive *archive) {
	ARCHIVE_EACH(
		row, &archive->file,
		"SELECT * FROM (SELECT * FROM baselines ORDER BY last_used DESC LIMIT ?) ORDER BY last_used",
		"i", (int64_t)BASELINES_AT_MOST) {
		struct baseline *baseline = must_alloc(sizeof *baseline);
		const char *hosts = sqlite3_column_blob(row, 4);
		size_t count = (size_t)sqlite3_column_bytes(row, 4) / sizeof *baseline->hosts;
		text_copy(baseline->name, sizeof baseline->name, archive_text(row, 0));
		baseline->first_used = (uint32_t)sqlite3_column_int64(row, 1);
		baseline->last_used = (uint32_t)sqlite3_column_int64(row, 2);
		baseline->busy_minutes = (uint32_t)sqlite3_column_int64(row, 3);
		for (size_t i = 0; i < MIN(count, BASELINE_HOSTS); i++)
			memcpy(APPEND(baseline->hosts, baseline->host_count),
			       hosts + i * sizeof *baseline->hosts, sizeof *baseline->hosts);
		archive->baselines =
			must_grow(archive->baselines, archive->baseline_count, sizeof(struct baseline *));
		archive->baselines[archive->baseline_count++] = baseline;
	}
}

static void write_sample(struct archive_file *file, const int64_t *numbers, const char *name,
                         const char *host) {
	int64_t time = numbers[0] * 60, day = time / DAY_SECONDS;
	int64_t sandbox_id = ARCHIVE_RUN(file,
	                                 "INSERT INTO sandboxes VALUES (NULL, ?1, ?2, ?3) ON CONFLICT (name)"
	                                 " DO UPDATE SET alias = ?2, day = max(day, ?3) RETURNING id",
	                                 "tti", name, host + strlen(host) + 1, day);
	int64_t host_id = ARCHIVE_RUN(file,
	                              "INSERT INTO hosts VALUES (NULL, ?1, ?2) ON CONFLICT (name)"
	                              " DO UPDATE SET day = max(day, ?2) RETURNING id",
	                              "ti", host, day);
	for (int64_t level = 0; level < LEVEL_COUNT; level++)
		EACH(step, &archive_steps[0], ARCHIVE_STEPS)
			ARCHIVE_RUN(file,
			            "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON "
			            "CONFLICT DO UPDATE SET"
			            " bytes_out = bytes_out + ?6, bytes_in = bytes_in + ?7,"
			            " connections = connections + ?8, refusals = refusals + ?9",
			            "iiiiiiiii", level, step->seconds, time - time % step->seconds,
			            level >= LEVEL_SANDBOX ? sandbox_id : 0,
			            level >= LEVEL_HOST ? host_id : 0, numbers[1], numbers[2], numbers[3],
			            numbers[4]);
}

static void write_event(struct archive_file *file, const int64_t *numbers, const char *subject,
                        const char *line) {
	int64_t count = ARCHIVE_RUN(file,
	                            "INSERT INTO rings VALUES (?1, ?2, 1, ?3) ON CONFLICT"
	                            " DO UPDATE SET count = count + 1, day = ?3 RETURNING count",
	                            "iti", numbers[0], subject, numbers[1] / DAY_SECONDS);
	ARCHIVE_RUN(file, "REPLACE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", "itiiiiit", numbers[0],
	            subject, count % EVENTS_PER_SUBJECT, numbers[1], numbers[2], numbers[3], numbers[4],
	            line);
}

/* Returns the last mark among them, or 0. */
static uint64_t write_pieces(struct archive *archive, const char *bytes, size_t size) {
	uint64_t mark = 0;
	struct piece piece;
	for (const char *end = bytes + size; bytes < end; bytes += sizeof piece + piece.size) {
		memcpy(&piece, bytes, sizeof piece);
		const char *name = bytes + sizeof piece, *rest = name + strlen(name) + 1;
		const int64_t *numbers = piece.numbers;
		switch (piece.kind) {
		case PIECE_SAMPLE:
			write_sample(&archive->file, numbers, name, rest);
			break;
		case PIECE_BASELINE:
			ARCHIVE_RUN(&archive->file, "REPLACE INTO baselines VALUES (?, ?, ?, ?, ?)", "tiiib",
			            name, numbers[0], numbers[1], numbers[2], rest,
			            piece.size - (size_t)(rest - name));
			break;
		case PIECE_EVENT:
			write_event(&archive->file, numbers, name, rest);
			archive->events_since_expiry++;
			break;
		case PIECE_MARK:
			mark = (uint64_t)numbers[0];
		}
	}
	return mark;
}

static void connect_file(struct archive *archive) {
	struct archive_file *file = &archive->file;
	int moved = 0;
	if (file->db)
		sqlite3_file_control(file->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
	if (file->db && !moved)
		return;
	archive_file_close(file);
	archive_file_open(file, archive->state_dir, true);
}

static void check_disk(struct archive *archive) {
	struct statvfs disk;
	if (statvfs(archive->state_dir, &disk) == 0 &&
	    disk.f_bavail * disk.f_frsize < MIN(DISK_RESERVE, disk.f_blocks * disk.f_frsize / 8))
		archive_fail(&archive->file, "its disk is nearly full");
}

static uint64_t commit(struct archive *archive, const char *bytes, size_t size) {
	struct archive_file *file = &archive->file;
	int64_t now = (int64_t)unix_time();
	connect_file(archive);
	if (!archive->loaded)
		load_baselines(archive);
	check_disk(archive);
	ARCHIVE_RUN(file, "BEGIN IMMEDIATE", "");
	if (boot_clock_ms() >= archive->expire_at_ms) {
		archive->expire_at_ms = boot_clock_ms() + EXPIRE_EVERY_MS;
		archive_expire(file, now);
	} else if (archive->events_since_expiry >= EXPIRE_EVERY_EVENTS) {
		archive->events_since_expiry = 0;
		archive_expire_events(file, now);
	}
	archive_make_room(file, now, ARCHIVE_BYTES - HEADROOM);
	uint64_t mark = write_pieces(archive, bytes, size);
	ARCHIVE_RUN(file, "COMMIT", "");
	return mark;
}

/* Returns the fault, having closed the file if there is one. */
static char *recover(struct archive *archive) {
	struct archive_file *file = &archive->file;
	if (!file->fault)
		return NULL;
	AUTO_FREE char *aside = must_format("%s.damaged", file->path);
	char *fault = file->damaged && rename(file->path, aside) == 0
	                      ? must_format("%s; it was moved to %s", file->fault, aside)
	                      : must_copy(file->fault);
	archive_file_close(file);
	return fault;
}

static uint64_t write_batch(const void *context, const char *bytes, size_t size) {
	struct archive *archive = (struct archive *)context;
	uint64_t mark = commit(archive, bytes, size);
	bool damaged = archive->file.damaged;
	char *fault = recover(archive);
	if (damaged) {
		commit(archive, bytes, size);
		free(recover(archive));
	}
	pthread_mutex_lock(&archive->lock);
	archive->loaded = true;
	archive->mark = MAX(archive->mark, mark);
	free(archive->fault);
	archive->fault = fault;
	pthread_mutex_unlock(&archive->lock);
	if (poll(&(struct pollfd){ archive->hurry_fd, POLLIN, 0 }, 1, PAUSE_MS) > 0)
		eventfd_read(archive->hurry_fd, &(eventfd_t){ 0 });
	return 0;
}

static bool put(struct archive *archive, struct piece piece, const char *name, const void *rest, size_t size,
                bool urgent) {
	char bytes[PIECE_SIZE];
	size_t name_size = strlen(name) + 1;
	if (sizeof piece + name_size + size > sizeof bytes)
		return false;
	piece.size = (uint32_t)(name_size + size);
	memcpy(bytes, &piece, sizeof piece);
	memcpy(bytes + sizeof piece, name, name_size);
	if (size)
		memcpy(bytes + sizeof piece + name_size, rest, size);
	return spool_put(archive->spool, bytes, sizeof piece + piece.size, urgent);
}

bool archive_put_sample(struct archive *archive, const struct sample *sample) {
	const struct counts *counts = &sample->counts;
	const struct piece piece = { PIECE_SAMPLE,
		                     .numbers = { sample->minute, (int64_t)counts->bytes_out,
		                                  (int64_t)counts->bytes_in, (int64_t)counts->connections,
		                                  (int64_t)counts->refusals } };
	size_t size = (size_t)(sample->alias - sample->host) + strlen(sample->alias) + 1;
	return put(archive, piece, sample->sandbox, sample->host, size, false);
}

bool archive_put_baseline(struct archive *archive, const struct baseline *baseline) {
	const struct piece piece = { PIECE_BASELINE, .numbers = { baseline->first_used, baseline->last_used,
		                                                  baseline->busy_minutes } };
	return put(archive, piece, baseline->name, baseline->hosts,
	           baseline->host_count * sizeof *baseline->hosts, false);
}

bool archive_put_event(struct archive *archive, const struct archived_event *event, bool urgent) {
	const struct piece piece = { PIECE_EVENT,
		                     .numbers = { event->class, (int64_t)unix_time(), (int64_t)event->run,
		                                  (int64_t)event->number, (int64_t)event->skipped } };
	return put(archive, piece, event->subject, event->line, strlen(event->line) + 1, urgent);
}

bool archive_put_mark(struct archive *archive, uint64_t mark) {
	bool fits =
		put(archive, (struct piece){ PIECE_MARK, .numbers = { (int64_t)mark } }, "", NULL, 0, true);
	eventfd_write(archive->hurry_fd, 1);
	return fits;
}

uint64_t archive_last_mark(struct archive *archive) {
	pthread_mutex_lock(&archive->lock);
	uint64_t mark = archive->mark;
	pthread_mutex_unlock(&archive->lock);
	return mark;
}

char *archive_fault(struct archive *archive) {
	pthread_mutex_lock(&archive->lock);
	char *fault = archive->fault ? must_copy(archive->fault) : NULL;
	pthread_mutex_unlock(&archive->lock);
	return fault;
}

struct baseline *archive_take_baseline(struct archive *archive, bool *done) {
	pthread_mutex_lock(&archive->lock);
	bool loaded = archive->loaded;
	pthread_mutex_unlock(&archive->lock);
	*done = loaded && archive->baselines_taken == archive->baseline_count;
	return loaded && !*done ? archive->baselines[archive->baselines_taken++] : NULL;
}

struct archive *archive_open(const char *state_dir) {
	struct archive *archive = must_alloc(sizeof *archive);
	/* Each hurry skips one pause. */
	*archive = (struct archive){ .state_dir = must_copy(state_dir),
		                     .hurry_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE),
		                     .lock = PTHREAD_MUTEX_INITIALIZER };
	archive->spool = spool_open_to(write_batch, archive);
	put(archive, (struct piece){ .kind = PIECE_MARK }, "", NULL, 0, true);
	return archive;
}

void archive_close(struct archive *archive) {
	eventfd_write(archive->hurry_fd, 2); /* this pause, and the one after the last commit */
	spool_close(archive->spool);
	archive_file_close(&archive->file);
	while (archive->baselines_taken < archive->baseline_count)
		baseline_free(archive->baselines[archive->baselines_taken++]);
	release_fd(&archive->hurry_fd);
	free(archive->baselines);
	free(archive->fault);
	free(archive->state_dir);
	free(archive);
}
