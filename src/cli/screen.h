/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A whole terminal, drawn a row at a time with plain ANSI codes. What does not fit is cut off. */
#pragma once

#include "cli/show.h"

struct screen {
	bool live; /* false if the output is no terminal: then rows are plain lines, as many as there are */
	bool unicode;
	int rows, columns, row, column;
};

enum screen_input {
	SCREEN_TIMEOUT,
	SCREEN_REDRAW,
	SCREEN_QUIT,
	SCREEN_UP,
	SCREEN_DOWN,
	SCREEN_SELECT,
	SCREEN_GRANT
};

bool locale_is_unicode(void);
void screen_open(struct screen *screen);
/* Puts the terminal back as it was. A signal that ends or suspends the program does so too. */
void screen_close(const struct screen *screen);
enum screen_input screen_wait(int timeout_ms);

void screen_begin_frame(struct screen *screen);
void screen_end_frame(const struct screen *screen);
/* Anything but printable ASCII becomes '?', so that a character is a column. */
void screen_put(struct screen *screen, enum style style, const char *format, ...) PRINTF(3, 4);
void screen_put_bar(struct screen *screen, enum style style, int filled, int width);
void screen_end_row(struct screen *screen);
