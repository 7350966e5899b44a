/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/tallies.h"

static void add_meter(struct group *sums, const struct meter *meter) {
	sums->sharers += meter->in_groups.open;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		history_merge(&sums->spent[account], &meter->accounts[account].spent);
		history_merge(&sums->lost[account], &meter->accounts[account].lost);
		sums->credit[account].lent += meter->in_groups.credit[account].lent;
		sums->credit[account].unsaved += meter->in_groups.credit[account].unsaved;
	}
}

const struct group *tally_of(struct sandbox *sandbox, uint64_t bit, bool of_requests) {
	const struct meter *meter;
	struct tally *tally;
	for (tally = sandbox->tallies; tally; tally = tally->next)
		if (tally->bit == bit && tally->of_requests == of_requests)
			return &tally->sums;
	tally = must_alloc(sizeof *tally);
	*tally = (struct tally){ sandbox->tallies, bit, .of_requests = of_requests };
	sandbox->tallies = tally;
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		if (tally_covers(tally, meter))
			add_meter(&tally->sums, meter);
	return &tally->sums;
}

void tallies_clear(struct sandbox *sandbox) {
	while (sandbox->tallies) {
		struct tally *tally = sandbox->tallies;
		sandbox->tallies = tally->next;
		for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
			history_clear(&tally->sums.spent[account]);
			history_clear(&tally->sums.lost[account]);
		}
		free(tally);
	}
}
