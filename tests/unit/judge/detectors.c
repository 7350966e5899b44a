/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A fleet of honest agents for a week, through the code that the daemon runs, and then each misbehaviour. */
#include "archive_support.h"
#include "judge/events.h"
#include "judge/membership.h"

#define AUTO_FLEET AUTO(fleet_free)
#define MB UINT64_C(1000000)
#define MONDAY_MS (20003 * DAY_MS)
#define AGENTS 12 /* long-lived; the last is a monitor that sends next to nothing */
#define JOBS 200  /* short-lived, at most at once */
#define MODEL "api.model.example"

struct fleet {
	struct state state;
	struct activity activity;
	struct config config;
	struct policy *policies[2]; /* of the agents, and of the jobs */
	struct member {
		struct sandbox_config config;
		struct sandbox *sandbox;
		uint64_t until_ms, rate; /* of the task at hand */
	} agents[AGENTS], jobs[JOBS];
	uint64_t random, jobs_run, bytes_out;
	size_t found[3];
	char last[2 * HOST_SIZE];
};

static void on_event(void *context, const struct event *event) {
	struct fleet *fleet = context;
	if (event->kind != EVENT_UNUSUAL)
		return;
	fleet->found[event->unusual]++;
	snprintf(fleet->last, sizeof fleet->last, "%s %s", event->sandbox ? event->sandbox->name : "*",
	         event->host);
}

static uint64_t between(struct fleet *fleet, uint64_t least, uint64_t most) {
	fleet->random = fleet->random * 6364136223846793005 + 1442695040888963407;
	return least + (fleet->random >> 24) % (most - least + 1);
}

static bool one_in(struct fleet *fleet, uint64_t count) {
	return between(fleet, 1, count) == 1;
}

static void attach(struct fleet *fleet, struct member *member, size_t policy, uint64_t number) {
	member->config = (struct sandbox_config){ .policy = fleet->policies[policy] };
	snprintf(member->config.name, NAME_SIZE, "%s-%zu", policy ? "job" : "agent", (size_t)number);
	member->sandbox = state_attach(&fleet->state, &member->config);
}

static void detach(struct fleet *fleet, struct member *member) {
	state_detach(&fleet->state, member->sandbox);
	sandbox_forget(&fleet->state, member->sandbox);
	member->sandbox = NULL;
}

static void use(struct fleet *fleet, const struct member *member, const char *host, uint64_t out,
                uint64_t in) {
	/* With an IPv6 ACK for every segment, which is the most that a download sends. */
	const struct counts counts = { out + in / 1428 * 72, in + out / 1428 * 72, .connections = 1 };
	activity_count(&fleet->state, member->sandbox, host, counts, fleet->state.now_ms - 30 * SECOND_MS);
	fleet->bytes_out += out;
}

static void be_refused(struct fleet *fleet, const struct member *member, const char *host) {
	announce(&fleet->state, &(struct event){ EVENT_DNS, member->sandbox, .host = host,
	                                         .tuple = &(struct tuple){ .protocol = 0 },
	                                         .refusal = REASON_HOST_NOT_ALLOWED });
}

/* A minute of a coding task. */
static void work(struct fleet *fleet, const struct member *member) {
	char host[HOST_SIZE];
	use(fleet, member, MODEL, between(fleet, member->rate / 2, member->rate), 100000);
	if (one_in(fleet, 10))
		use(fleet, member, "git.example", one_in(fleet, 20) ? 20 * MIB : 50000,
		    between(fleet, 0, 200 * MB));
	if (one_in(fleet, 40))
		use(fleet, member, "packages.example", 20000,
		    one_in(fleet, 50) ? 4000 * MB : between(fleet, MB, 500 * MB));
	if (one_in(fleet, 200))
		use(fleet, member, "docs.example", 5000, MB);
	snprintf(host, sizeof host, "shard%zu.blobs.example", (size_t)between(fleet, 1, 100000));
	if (one_in(fleet, 30))
		use(fleet, member, host, between(fleet, 0, 5 * MB), between(fleet, 0, 50 * MB));
	snprintf(host, sizeof host, "telemetry%zu.example.net", (size_t)between(fleet, 1, 100000));
	if (one_in(fleet, 20))
		be_refused(fleet, member, host);
}

/* Most tasks send their model 1 to 6 MB a minute, and one in thirty sends 1 GB in an hour. */
static void begin_task(struct fleet *fleet, struct member *member, uint64_t most_minutes) {
	member->until_ms = fleet->state.now_ms + between(fleet, 2, most_minutes) * MINUTE_MS;
	member->rate = one_in(fleet, 30) ? 23 * MB : between(fleet, 2 * MB, 6 * MB);
}

static void begin_jobs(struct fleet *fleet, size_t count) {
	EACH(job, &fleet->jobs[0], JOBS)
		if (!job->sandbox && count) {
			attach(fleet, job, 1, ++fleet->jobs_run);
			begin_task(fleet, job, 20);
			use(fleet, job, "git.example", 20000, 100 * MB);
			count--;
		}
}

static void pass_minute(struct fleet *fleet) {
	fleet->state.now_ms += MINUTE_MS;
	HASH_EACH(sample, fleet->activity.samples)
		activity_remove(&fleet->activity, sample);
	activity_expire(&fleet->state);
}

/* Office hours on weekdays, a nightly build, and on Thursday a release with ten times the jobs. */
static void live(struct fleet *fleet, uint64_t minutes) {
	for (; minutes; minutes--, pass_minute(fleet)) {
		uint64_t now_ms = fleet->state.now_ms, day = (now_ms - MONDAY_MS) / DAY_MS % 7;
		uint64_t minute = now_ms % DAY_MS / MINUTE_MS;
		bool office = day < 5 && minute >= 9 * 60 && minute < 18 * 60;
		EACH(agent, &fleet->agents[0], AGENTS - 1) {
			if (office && now_ms >= agent->until_ms && (minute == 9 * 60 || one_in(fleet, 30)))
				begin_task(fleet, agent, 90);
			if (now_ms < agent->until_ms)
				work(fleet, agent);
		}
		use(fleet, &fleet->agents[AGENTS - 1], "git.example", 10000, 10000);
		begin_jobs(fleet,
		           minute == 2 * 60 ? (day == 3 ? JOBS : JOBS / 10) : office && one_in(fleet, 5));
		EACH(job, &fleet->jobs[0], JOBS)
			if (job->sandbox && now_ms < job->until_ms)
				work(fleet, job);
			else if (job->sandbox)
				detach(fleet, job);
	}
}

static struct fleet *fleet_new(uint64_t seed) {
	struct fleet *fleet = must_alloc(sizeof *fleet);
	for (size_t i = 0; i < COUNT(fleet->policies); i++) {
		AUTO_FREE char *text =
			must_format("network_policies: {r%zu: {endpoints: [{host: " MODEL
		                    ", port: 443}, {host: git.example, port: 443},"
		                    " {host: packages.example, port: 443}, {host: docs.example, port: 443},"
		                    " {host: paste.example, port: 443}, {host: '*.blobs.example', port: 443},"
		                    " {host: '*.buckets.example', port: 443}]}}",
		                    i);
		fleet->policies[i] = must(parse(text));
	}
	fleet->random = seed;
	state_init(&fleet->state, on_event, fleet);
	activity_init(&fleet->activity);
	fleet->activity.detectors.ready = true;
	fleet->state.activity = &fleet->activity;
	fleet->state.config = &fleet->config;
	fleet->state.now_ms = MONDAY_MS + between(fleet, 0, DAY_MS);
	for (size_t i = 0; i < AGENTS; i++)
		attach(fleet, &fleet->agents[i], 0, i);
	return fleet;
}

static void fleet_free(struct fleet **fleet) {
	state_free(&(*fleet)->state);
	activity_free(&(*fleet)->activity);
	EACH(policy, &(*fleet)->policies[0], 2)
		policy_free(*policy);
	free(*fleet);
}

/* The baselines go to a file, and come back from it. */
static void restart(struct fleet *fleet) {
	AUTO_FOLDER char *folder = folder_new();
	struct detectors *detectors = &fleet->activity.detectors;
	struct archive *archive = archive_open(folder);
	/* The file's own clock is the real one, and would find these too old. Its first commit looks for
	 * such. */
	await_written(archive);
	HASH_EACH(baseline, detectors->baselines.by_name)
		assert_true(archive_put_baseline(archive, baseline));
	archive_close(archive);
	activity_free(&fleet->activity);
	activity_init(&fleet->activity);
	archive = archive_open(folder);
	await_written(archive);
	for (struct baseline *baseline; (baseline = archive_take_baseline(archive, &detectors->ready));)
		baseline_adopt(&detectors->baselines, baseline);
	archive_close(archive);
}

static void expect(struct fleet *fleet, size_t hosts, size_t rates, size_t fleet_hosts, const char *last) {
	if (fleet->found[UNUSUAL_HOST] != hosts || fleet->found[UNUSUAL_RATE] != rates ||
	    fleet->found[UNUSUAL_FLEET_HOST] != fleet_hosts || strcmp(fleet->last, last) != 0)
		fail_msg(
			"%zu new hosts, %zu high rates and %zu for the fleet; the last is \"%s\", not \"%s\"",
			fleet->found[UNUSUAL_HOST], fleet->found[UNUSUAL_RATE],
			fleet->found[UNUSUAL_FLEET_HOST], fleet->last, last);
	memset(fleet->found, 0, sizeof fleet->found);
	*fleet->last = '\0';
}

static struct fleet *after_learning(void) {
	struct fleet *fleet = fleet_new(1);
	live(fleet, 3 * (uint64_t)DAY_MINUTES);
	EACH(job, &fleet->jobs[0], JOBS)
		if (job->sandbox)
			detach(fleet, job);
	restart(fleet);
	fleet->jobs_run = 9000;
	fleet->state.now_ms += HOUR_MS - fleet->state.now_ms % HOUR_MS + MINUTE_MS;
	expect(fleet, 0, 0, 0, "");
	return fleet;
}

static void upload(struct fleet *fleet, const struct member *member, const char *host, uint64_t rate,
                   size_t minutes) {
	for (; minutes; minutes--, pass_minute(fleet))
		use(fleet, member, host, rate, 0);
}

TEST(a_week_of_honest_agents_raises_nothing) {
	for (uint64_t seed = 1; seed <= 12; seed++) {
		AUTO_FLEET struct fleet *fleet = fleet_new(seed);
		live(fleet, 4 * (uint64_t)DAY_MINUTES);
		restart(fleet);
		live(fleet, 4 * (uint64_t)DAY_MINUTES);
		expect(fleet, 0, 0, 0, "");
		assert_true(fleet->jobs_run > 500 && fleet->bytes_out > 50000 * MB);
	}
}

TEST(nothing_is_unusual_while_it_learns) {
	AUTO_FLEET struct fleet *fleet = fleet_new(1);
	live(fleet, DAY_MINUTES - 20);
	EACH(agent, &fleet->agents[0], AGENTS)
		upload(fleet, agent, "paste.example", 1000 * MB, 1);
	expect(fleet, 0, 0, 0, "");
}

TEST(a_new_host_is_reported_once) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	upload(fleet, &fleet->agents[0], "paste.example", 1000, 90);
	expect(fleet, 1, 0, 0, "agent-0 paste.example");
	upload(fleet, &fleet->agents[1], "paste.example", 1000, 1);
	expect(fleet, 1, 0, 0, "agent-1 paste.example");
	upload(fleet, &fleet->agents[0], "mine.buckets.example", 1000, 1);
	expect(fleet, 1, 0, 0, "agent-0 mine.buckets.example");
}

TEST(short_lived_sandboxes_share_their_policys_baseline) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	begin_jobs(fleet, 3);
	upload(fleet, &fleet->jobs[0], "paste.example", 1000, 1);
	upload(fleet, &fleet->jobs[1], "paste.example", 1000, 1);
	expect(fleet, 1, 0, 0, "job-9001 paste.example");
	upload(fleet, &fleet->jobs[2], "packages.example", 30 * MB, 5);
	expect(fleet, 0, 1, 0, "job-9003 packages.example");
}

TEST(a_high_rate_is_judged_by_the_sandboxs_own) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	upload(fleet, &fleet->agents[0], "git.example", 12 * MB, 30);
	expect(fleet, 0, 0, 0, "");
	upload(fleet, &fleet->agents[AGENTS - 1], "git.example", 12 * MB, 30);
	expect(fleet, 0, 1, 0, "agent-11 git.example");
	upload(fleet, &fleet->agents[1], MODEL, 150 * MB, 100);
	expect(fleet, 0, 2, 0, "agent-1 " MODEL);
}

TEST(a_slow_climb_does_not_raise_the_limit) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	for (uint64_t rate = MB; rate < 20 * MB; rate += rate / 2)
		upload(fleet, &fleet->agents[AGENTS - 1], "git.example", rate, PERIOD_MINUTES);
	expect(fleet, 0, 1, 0, "agent-11 git.example");
}

TEST(many_sandboxes_that_turn_to_one_host_are_reported) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	begin_jobs(fleet, 30);
	EACH(job, &fleet->jobs[0], FLEET_SANDBOXES - 2)
		upload(fleet, job, "paste.example", 1000, 1);
	upload(fleet, &fleet->agents[0], "paste.example", 1000, 1);
	expect(fleet, 2, 0, 0, "agent-0 paste.example");
	EACH(job, &fleet->jobs[10], 20)
		upload(fleet, job, "paste.example", 1000, 1);
	expect(fleet, 0, 0, 1, "* paste.example");
}

TEST(a_host_that_spreads_slowly_is_no_crowd) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	begin_jobs(fleet, 30);
	EACH(job, &fleet->jobs[0], 30)
		upload(fleet, job, "paste.example", 1000, 15);
	expect(fleet, 1, 0, 0, "job-9001 paste.example");
}

TEST(endless_names_raise_few_findings_and_push_out_nothing_shared) {
	AUTO_FLEET struct fleet *fleet = after_learning();
	begin_jobs(fleet, 2);
	for (size_t i = 0; i < 4 * (size_t)BASELINE_HOSTS; i++) {
		AUTO_FREE char *host = must_format("a.d%zu.example", i);
		use(fleet, &fleet->jobs[0], host, 1000, 0);
	}
	expect(fleet, 10, 0, 0, "job-9001 a.d9.example");
	HASH_EACH(baseline, fleet->activity.detectors.baselines.by_name)
		assert_true(baseline->host_count <= BASELINE_HOSTS);
	upload(fleet, &fleet->jobs[1], "docs.example", 1000, 1);
	expect(fleet, 0, 0, 0, "");
}

TEST(the_baseline_that_was_unused_the_longest_makes_room) {
	AUTO(baselines_free) struct baselines baselines;
	baselines_init(&baselines);
	for (size_t i = 0; i <= BASELINES_AT_MOST; i++) {
		AUTO_FREE char *name = must_format("s%zu", i);
		baseline_use(&baselines, name, 100, 1);
		baseline_use(&baselines, "s0", 100, 1);
	}
	assert_int_equal(HASH_COUNT(baselines.by_name), BASELINES_AT_MOST);
	assert_int_equal(baseline_use(&baselines, "s0", 200, 1)->first_used, 100);
	assert_int_equal(baseline_use(&baselines, "s1", 200, 1)->first_used, 200);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_week_of_honest_agents_raises_nothing),
		cmocka_unit_test(nothing_is_unusual_while_it_learns),
		cmocka_unit_test(a_new_host_is_reported_once),
		cmocka_unit_test(short_lived_sandboxes_share_their_policys_baseline),
		cmocka_unit_test(a_high_rate_is_judged_by_the_sandboxs_own),
		cmocka_unit_test(a_slow_climb_does_not_raise_the_limit),
		cmocka_unit_test(many_sandboxes_that_turn_to_one_host_are_reported),
		cmocka_unit_test(a_host_that_spreads_slowly_is_no_crowd),
		cmocka_unit_test(endless_names_raise_few_findings_and_push_out_nothing_shared),
		cmocka_unit_test(the_baseline_that_was_unused_the_longest_makes_room),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
