/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define SUPPORTED_SERIES "0.1."
#define FIRST_SUPPORTED_PATCH 4

/* The length of the string or number that the text begins with, or else 1. */
static size_t token_length(const char *text) {
	if (*text != '"')
		return strchr("-" DIGITS, *text) ? strspn(text, "+-.eE" DIGITS) : 1;
	size_t length = 1;
	while (text[length] && text[length] != '"')
		length += text[length] == '\\' && text[length + 1] ? 2 : 1;
	return length + (text[length] == '"');
}

static bool overflows(const char *token, size_t length) {
	if (length != strspn(token, "-" DIGITS))
		return false;
	errno = 0;
	(void)strtoll(token, NULL, 10);
	return errno == ERANGE;
}

/*
 * OpenShell's revisions are unsigned hashes of 64 bits, and jansson refuses a whole document for one. Its
 * JSON_DECODE_INT_AS_REAL is no way out: a policy is written back, and OpenShell refuses `port: 443.0`.
 */
json_t *output_json(const char *text) {
	AUTO_FREE char *readable = NULL;
	size_t size;
	FILE *to = must(open_memstream(&readable, &size));
	for (size_t length; *text; text += length) {
		length = token_length(text);
		fwrite(text, 1, length, to);
		if (overflows(text, length))
			fputs(".0", to);
	}
	fclose(to);
	return json_loadb(readable, size, JSON_ALLOW_NUL, NULL);
}

static bool take_prefix(const char **text, const char *prefix) {
	bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
	*text += found ? strlen(prefix) : 0;
	return found;
}

/* Passes over what stands before a line's words. Returns how the line joins the one before. */
static const char *take_margin(const char **line) {
	const char *joint = "; ";
	take_prefix(line, "Error:");
	*line += strspn(*line, " ");
	if (take_prefix(line, "│") || take_prefix(line, "|"))
		joint = " ";
	else if (take_prefix(line, "├─▶") || take_prefix(line, "╰─▶"))
		joint = ": ";
	while (**line == ' ' || (unsigned char)**line >= 0x80)
		(*line)++;
	return joint;
}

char *output_complaint(const char *text) {
	char *complaint = NULL;
	size_t size;
	FILE *to = must(open_memstream(&complaint, &size));
	while (*text) {
		const char *joint = take_margin(&text);
		int length = (int)strcspn(text, "\n");
		if (length)
			fprintf(to, "%s%.*s", ftell(to) ? joint : "", length, text);
		text += length + (text[length] == '\n');
	}
	fclose(to);
	return complaint;
}

json_t *output_sections(const char *text) {
	json_t *sections = must(json_object());
	for (const char *line = text; *line; line += strspn(line, "\n")) {
		size_t length = strcspn(line, ":\n");
		if (line[length] == ':' && !strchr(" -#", *line)) {
			AUTO_FREE char *key = must(strndup(line, length));
			put_number(sections, key, strtoul(line + length + 1, NULL, 10));
		}
		line += strcspn(line, "\n");
	}
	return sections;
}

char *output_version(const char *text) {
	const char *label = " Version: ", *found = strstr(text, label);
	if (!found)
		return NULL;
	found += strlen(label);
	return must(strndup(found, strcspn(found, " \n")));
}

bool version_is_supported(const char *version) {
	return take_prefix(&version, SUPPORTED_SERIES) && strtol(version, NULL, 10) >= FIRST_SUPPORTED_PATCH;
}
