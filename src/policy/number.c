/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/number.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\n"

/* Exactly digits * 10^exponent. A double would round, and a limit must not grow. */
struct decimal {
	uint64_t digits;
	long exponent;
};

static bool take_digits(const char **text, struct decimal *number, int exponent_each) {
	if (!isdigit((unsigned char)**text))
		return false;
	for (; isdigit((unsigned char)**text) || **text == '_'; ++*text) {
		if (**text == '_')
			continue;
		if (__builtin_mul_overflow(number->digits, 10, &number->digits) ||
		    __builtin_add_overflow(number->digits, **text - '0', &number->digits))
			return false;
		number->exponent += exponent_each;
	}
	return true;
}

static bool take_decimal(const char **text, struct decimal *number) {
	*number = (struct decimal){ 0 };
	*text += strspn(*text, BLANKS);
	*text += **text == '+';
	if (!take_digits(text, number, 0))
		return false;
	if (**text == '.') {
		++*text;
		if (!take_digits(text, number, -1))
			return false;
	}
	if (**text == 'e' || **text == 'E') {
		struct decimal power = { 0 };
		*text += (*text)[1] == '+' ? 2 : 1;
		if (!take_digits(text, &power, 0) || power.digits > 19)
			return false;
		number->exponent += (long)power.digits;
	}
	return true;
}

static bool scale(struct decimal number, uint64_t unit, uint64_t *out) {
	unsigned __int128 product = (unsigned __int128)number.digits * unit;
	for (; number.exponent > 0 && product <= UINT64_MAX; number.exponent--)
		product *= 10;
	for (; number.exponent < 0; number.exponent++) {
		if (unit == 1 && product % 10)
			return false;
		product /= 10;
	}
	*out = (uint64_t)product;
	return product <= UINT64_MAX;
}

static bool is_word(const char *text, const char *word) {
	size_t length = strlen(word);
	text += strspn(text, BLANKS);
	return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, BLANKS)];
}

bool number_parse(const char *text, uint64_t *out) {
	text += strspn(text, BLANKS);
	if (strncasecmp(text, "0x", 2) == 0) {
		char *end;
		errno = 0;
		*out = strtoull(text, &end, 16);
		return !errno && is_word(end, "");
	}
	struct decimal number;
	return take_decimal(&text, &number) && is_word(text, "") && scale(number, 1, out);
}

bool size_parse(const char *text, uint64_t *out) {
	static const struct {
		const char *name;
		uint64_t bytes;
	} units[] = {
		{ "B", 1 },           { "bytes", 1 },          { "kB", 1000 }, { "MB", 1000000 },
		{ "GB", 1000000000 }, { "TB", 1000000000000 }, { "KiB", KIB }, { "MiB", MIB },
		{ "GiB", MIB << 10 }, { "TiB", MIB << 20 },    { "Ki", KIB },  { "Mi", MIB },
		{ "Gi", MIB << 10 },  { "Ti", MIB << 20 },
	};
	struct decimal number;
	if (number_parse(text, out))
		return true;
	if (!take_decimal(&text, &number))
		return false;
	EACH(unit, units, COUNT(units))
		if (is_word(text, unit->name))
			return scale(number, unit->bytes, out);
	return false;
}

bool duration_parse(const char *text, uint64_t *ms) {
	static const struct {
		const char *name;
		uint64_t ms;
	} units[] = { { "s", SECOND_MS }, { "m", MINUTE_MS }, { "h", HOUR_MS }, { "d", DAY_MS } };
	struct decimal number;
	text += strspn(text, BLANKS);
	if (!take_decimal(&text, &number))
		return false;
	EACH(unit, units, COUNT(units))
		if (is_word(text, unit->name))
			return scale(number, unit->ms, ms);
	return false;
}
