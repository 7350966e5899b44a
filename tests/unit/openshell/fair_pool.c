/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/fair_pool.h"
#include "../wire/support.h"

TEST(heaviest_owner_gives_up_its_oldest) {
	struct pool pool, other;
	struct holder holders[4];
	EACH(holder, holders, COUNT(holders))
		*holder = (struct holder){ .item = holder };
	pool_init(&pool, 3);
	pool_init(&other, 1);
	pool_join(&pool, &holders[0], "quiet", 1);
	pool_join(&pool, &holders[1], "loud", 1);
	pool_join(&pool, &holders[2], "loud", 1);
	assert_null(pool_excess(&pool));
	pool_join(&pool, &holders[3], "new", 1);
	assert_ptr_equal(pool_excess(&pool), &holders[1]);

	pool_join(&other, &holders[1], "loud", 1);
	assert_null(pool_excess(&pool));
	pool_join(&pool, &holders[1], "newer", 1);
	assert_ptr_equal(pool_excess(&pool), &holders[0]); /* among equals, the oldest */
	pool_reweigh(&holders[3], 2);
	assert_ptr_equal(pool_excess(&pool), &holders[3]);

	EACH(holder, holders, COUNT(holders))
		pool_leave(holder);
	assert_true(!pool.weight && !pool.owners && !other.weight && !other.owners);
}

int main(void) {
	const struct CMUnitTest tests[] = { cmocka_unit_test(heaviest_owner_gives_up_its_oldest) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
