/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/notifier_protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE (64 * KIB)

bool inbox_read(struct inbox *inbox, int fd, size_t most, message_handler *handle, void *context) {
	inbox->bytes = must(realloc(inbox->bytes, inbox->size + READ_SIZE));
	ssize_t got = read(fd, inbox->bytes + inbox->size, READ_SIZE);
	if (got <= 0)
		return got < 0 && (errno == EAGAIN || errno == EINTR);
	const char *line = inbox->bytes, *unsearched = line + inbox->size, *end = unsearched + got;
	for (const char *newline; (newline = memchr(unsearched, '\n', (size_t)(end - unsearched)));) {
		AUTO_JSON json_t *message = json_loadb(line, (size_t)(newline - line), 0, NULL);
		handle(context, get_text(message, "type"), message);
		line = unsearched = newline + 1;
	}
	inbox->size = (size_t)(end - line);
	if (line != inbox->bytes)
		memmove(inbox->bytes, line, inbox->size);
	return inbox->size <= most;
}
