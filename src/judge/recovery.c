/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/recovery.h"

#include "judge/groups.h"

bool recovery_take_counter(struct state *state, struct sandbox *sandbox, struct meter *meter,
                           enum account account, struct reading counter, const struct recovery *recovery) {
	/* Its row may be older than the counter, and so cannot show a reset. */
	if (counter.packets < recovery->first_packet)
		return false;
	/* One that was made during this recovery may have the id of one that was never saved. */
	if (meter && !meter->record.row && !meter->leases->of[account].tag)
		meter = NULL;
	uint64_t unsaved = less_or_zero(counter.bytes, meter ? meter->leases->of[account].counted : 0);
	if (meter && !leases_count(state, meter, account, counter))
		return false;
	if (!meter && unsaved)
		ledger_lose_unmetered(state, sandbox, account, unsaved);
	/* Each SYN among them paid for an ACK, which passes no counter and may be a little larger. */
	if (unsaved && account == ACCOUNT_OVERHEAD && !recovery->leases_known)
		ledger_lose(state, meter ?: meter_of_unknown_host(state, sandbox), account,
		            unsaved + unsaved / 3, state->now_ms + HANDSHAKE_WITHIN_MS);
	return true;
}

void recovery_settle(struct state *state, const struct recovery *recovery) {
	HASH_EACH(meter, state->meters)
		for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
			struct balance *balance = &meter->accounts[account];
			struct lease *lease = &meter->leases->of[account];
			if (lease->counted || lease->packets || balance->lent)
				record_change(state, &meter->record);
			if ((!recovery->intact || recovery->touched) && recovery->leases_known)
				ledger_lose(state, meter, account, ledger_at_stake(state, meter, account),
				            recovery->lost_at_ms);
			lease->tag = 0;
			lease->counted = lease->packets = lease->size = balance->lent = 0;
			groups_update(meter);
		}
	if (!recovery->intact && !recovery->leases_known)
		HASH_EACH(sandbox, state->sandboxes)
			ledger_lose_reserve(state, sandbox, recovery->lost_at_ms);
	ledger_start_again(state);
	state->save_due = true;
}
