/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/screen.h"

#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define ENTER "\033[?1049h\033[?25l" /* the alternate screen, and no cursor */
#define LEAVE "\033[0m\033[?25h\033[?1049l"
#define UNBOUNDED_COLUMNS 160

/* Signal handlers need these. */
static struct termios saved;
static bool has_keyboard;

static void write_codes(const char *codes) {
	ssize_t written = write(STDOUT_FILENO, codes, strlen(codes));
	(void)written;
}

static void enter(void) {
	struct termios keys = saved;
	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	keys.c_cc[VMIN] = 1;
	if (has_keyboard)
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	write_codes(ENTER);
}

static void leave(void) {
	write_codes(LEAVE);
	if (has_keyboard)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
}

/* In the handler, so that it works even while a daemon keeps us waiting. */
static void on_signal(int number) {
	if (number == SIGWINCH)
		return;
	leave();
	if (number == SIGINT)
		_exit(EXIT_SUCCESS);
	if (number == SIGTSTP) {
		raise(SIGSTOP);
		enter();
		return;
	}
	signal(number, SIG_DFL);
	raise(number);
}

bool locale_is_unicode(void) {
	locale_t locale = newlocale(LC_CTYPE_MASK, "", NULL);
	if (!locale)
		return false;
	bool unicode = strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
	freelocale(locale);
	return unicode;
}

void screen_open(struct screen *screen) {
	static const int signals[] = { SIGWINCH, SIGINT, SIGTSTP, SIGTERM, SIGHUP, SIGQUIT };
	static char frame[64 * KIB];
	const char *terminal = getenv("TERM");
	*screen = (struct screen){ .live = isatty(STDOUT_FILENO) &&
		                           !(terminal && strcmp(terminal, "dumb") == 0) };
	if (!screen->live)
		return;
	screen->unicode = locale_is_unicode();
	setvbuf(stdout, frame, _IOFBF, sizeof frame);
	has_keyboard = tcgetattr(STDIN_FILENO, &saved) == 0;
	EACH(number, signals, COUNT(signals))
		sigaction(*number, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART },
		          NULL);
	enter();
}

void screen_close(const struct screen *screen) {
	if (screen->live)
		leave();
}

enum screen_input screen_wait(int timeout_ms) {
	int ready = poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, has_keyboard, timeout_ms);
	if (ready <= 0)
		return ready ? SCREEN_REDRAW : SCREEN_TIMEOUT;
	char key;
	if (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q')
		return SCREEN_QUIT;
	if (key == '\t' || key == 'g')
		return key == 'g' ? SCREEN_GRANT : SCREEN_SELECT;
	/* The arrow keys end in A and B. */
	if (key == 'k' || key == 'A')
		return SCREEN_UP;
	return key == 'j' || key == 'B' ? SCREEN_DOWN : SCREEN_REDRAW;
}

void screen_begin_frame(struct screen *screen) {
	struct winsize size = { 0 };
	screen->row = screen->column = 0;
	screen->rows = INT_MAX;
	screen->columns = UNBOUNDED_COLUMNS;
	if (!screen->live)
		return;
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	screen->rows = size.ws_row ? size.ws_row : 24;
	/* Writing in the last column makes some terminals wrap. */
	screen->columns = (size.ws_col ? size.ws_col : 80) - 1;
	fputs("\033[H", stdout);
}

void screen_end_frame(const struct screen *screen) {
	if (screen->live && screen->row < screen->rows)
		fputs("\033[J", stdout);
	fflush(stdout);
}

/* How many of the columns wanted are to be had. */
static int take_columns(struct screen *screen, int wanted) {
	int taken = screen->row < screen->rows ? MIN(wanted, screen->columns - screen->column) : 0;
	screen->column += taken;
	return taken;
}

void screen_put(struct screen *screen, enum style style, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	for (char *at = text; *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	int length = take_columns(screen, (int)strlen(text));
	if (length)
		show(style, "%.*s", length, text);
}

void screen_put_bar(struct screen *screen, enum style style, int filled, int width) {
	static const char *const cells[2][2] = { { ".", "#" }, { "\u2591", "\u2588" } };
	for (int i = 0, taken = take_columns(screen, width); i < taken; i++)
		show(i < filled ? style : PLAIN, "%s", cells[screen->unicode][i < filled]);
}

void screen_end_row(struct screen *screen) {
	if (screen->row >= screen->rows)
		return;
	screen->column = 0;
	fputs(screen->live ? "\033[K" : "", stdout);
	/* A newline on the last row would scroll. */
	if (++screen->row < screen->rows)
		putchar('\n');
}
