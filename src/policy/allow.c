/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a policy allows. This runs for every SYN, so it allocates nothing. */
#include "policy/address_class.h"
#include "policy/pattern_index.h"
#include "policy/schema.h"

#include <stdlib.h>
#include <string.h>

bool endpoint_is_wild(const struct endpoint *endpoint) {
	return !*endpoint->host || strchr(endpoint->host, '*');
}

bool endpoint_is_open(const struct endpoint *endpoint) {
	return !*endpoint->host || strcmp(endpoint->host, "*") == 0;
}

static int by_host(const void *left, const void *right) {
	const struct endpoint *a = *(const struct endpoint *const *)left;
	const struct endpoint *b = *(const struct endpoint *const *)right;
	int order = strcmp(a->host, b->host);
	return order ? order : (a > b) - (a < b);
}

void policy_index(struct policy *policy) {
	policy->exact_count = policy->wild_count = 0;
	pattern_index_free(&policy->wild_index);
	EACH(endpoint, policy->endpoints, policy->endpoint_count) {
		if (endpoint_is_wild(endpoint))
			*APPEND(policy->wild, policy->wild_count) = endpoint;
		else
			*APPEND(policy->exact, policy->exact_count) = endpoint;
	}
	for (size_t place = 0; place < policy->wild_count; place++)
		pattern_index_add(&policy->wild_index, policy->wild[place]->host, place);
	if (policy->exact_count)
		qsort(policy->exact, policy->exact_count, sizeof(struct endpoint *), by_host);
}

static size_t first_not_before(const struct policy *policy, const char *host) {
	size_t low = 0, high = policy->exact_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (strcmp(policy->exact[middle]->host, host) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool spells_out(const struct policy *policy, size_t index, const char *host) {
	return index < policy->exact_count && strcmp(policy->exact[index]->host, host) == 0;
}

static bool has_port(const struct endpoint *endpoint, const struct destination *to) {
	if (endpoint->udp != to->udp)
		return false;
	if (!to->udp && port_is_control_plane(to->port) &&
	    (endpoint->allowed_ip_count || !endpoint_is_wild(endpoint)))
		return false;
	EACH(port, endpoint->ports, endpoint->port_count)
		if (*port == to->port)
			return true;
	return false;
}

static bool has_address(const struct endpoint *endpoint, const struct address *address) {
	if (!address->family) /* a proxy will choose it */
		return !endpoint->allowed_ip_count;
	enum address_class address_class = address_class_of(address);
	if (address_class == ADDRESS_CLASS_NEVER)
		return false;
	EACH(range, endpoint->allowed_ips, endpoint->allowed_ip_count)
		if (range_holds(range, address))
			return true;
	return !endpoint->allowed_ip_count &&
	       (address_class == ADDRESS_CLASS_PUBLIC || !endpoint_is_wild(endpoint));
}

/* Among the endpoints whose host matches, the first to allow wins, or else the one that came closest. */
static void weigh(struct policy_answer *answer, const struct endpoint *endpoint, const struct destination *to,
                  bool by_address) {
	enum reason miss = REASON_NONE;
	if (!has_port(endpoint, to))
		miss = REASON_PORT_NOT_ALLOWED;
	else if (to->address && !has_address(endpoint, to->address))
		miss = REASON_ADDRESS_NOT_ALLOWED;
	else if (to->control_node && endpoint_is_wild(endpoint))
		miss = REASON_CONTROL_NODE;

	if (miss) {
		bool nearer = miss != REASON_PORT_NOT_ALLOWED || answer->refusal == REASON_HOST_NOT_ALLOWED;
		if (!answer->endpoint && nearer && answer->refusal != REASON_CONTROL_NODE)
			answer->refusal = miss;
		return;
	}
	bool needs_name =
		(to->port == 80 || to->port == 443) && !to->udp && !endpoint->raw_tcp && !by_address;
	if (!answer->endpoint)
		*answer = (struct policy_answer){ .endpoint = endpoint, .needs_name = needs_name };
	else if (!needs_name)
		answer->needs_name = false;
}

static struct policy_answer answer_for(const struct policy *policy, const struct destination *to,
                                       bool literal) {
	struct policy_answer answer = { .refusal = REASON_HOST_NOT_ALLOWED };
	for (size_t i = first_not_before(policy, to->host); spells_out(policy, i, to->host); i++)
		weigh(&answer, policy->exact[i], to, literal);
	EACH_CANDIDATE(place, policy->wild_index, to->host) {
		const struct endpoint *wild = policy->wild[place];
		if (answer.endpoint && !answer.needs_name)
			break;
		bool open = endpoint_is_open(wild);
		if (literal ? open && has_address(wild, to->address)
		            : open || pattern_matches(wild->host, to->host))
			weigh(&answer, wild, to, open && to->address);
	}
	return answer;
}

struct policy_answer policy_ask(const struct policy *policy, const struct destination *destination) {
	struct destination to = *destination;
	struct address address, literal;
	if (to.address) {
		address = address_unmapped(to.address);
		to.address = &address;
	}
	if (to.host && !address_parse(to.host, &literal))
		return answer_for(policy, &to, false);

	if (to.host) {
		literal = address_unmapped(&literal);
		if (to.address && !address_equal(to.address, &literal))
			return (struct policy_answer){ .refusal = REASON_ADDRESS_NOT_ALLOWED };
		to.address = &literal;
	}
	if (!to.address)
		return (struct policy_answer){ .refusal = REASON_HOST_NOT_ALLOWED };
	struct words text = address_text(to.address);
	to.host = text.text;
	return answer_for(policy, &to, true);
}

static const struct endpoint *first_listing(const struct policy *policy, const char *host) {
	size_t index = first_not_before(policy, host);
	if (spells_out(policy, index, host))
		return policy->exact[index];
	struct address literal;
	bool is_name = !address_parse(host, &literal);
	const struct endpoint *open = NULL;
	EACH_CANDIDATE(place, policy->wild_index, host) {
		const struct endpoint *wild = policy->wild[place];
		if (endpoint_is_open(wild))
			open = wild;
		else if (is_name && pattern_matches(wild->host, host))
			return wild;
	}
	return open;
}

bool policy_lists(const struct policy *policy, const char *host) {
	return first_listing(policy, host);
}

const char *policy_meter_name(const struct policy *policy, const char *host) {
	const struct endpoint *endpoint = host ? first_listing(policy, host) : NULL;
	return endpoint && *endpoint->host ? endpoint->host : "*";
}

bool policy_spells_out(const struct policy *policy, const char *host) {
	return spells_out(policy, first_not_before(policy, host), host);
}

bool policy_only_reads(const struct policy *policy, const char *host) {
	bool listed = false;
	for (size_t i = first_not_before(policy, host); spells_out(policy, i, host); i++) {
		if (!policy->exact[i]->read_only)
			return false;
		listed = true;
	}
	EACH_CANDIDATE(place, policy->wild_index, host) {
		const struct endpoint *wild = policy->wild[place];
		if (!endpoint_is_open(wild) && !pattern_matches(wild->host, host))
			continue;
		if (!wild->read_only)
			return false;
		listed = true;
	}
	return listed;
}

bool policy_may_allow(const struct policy *policy, const char *selector) {
	if (policy_lists(policy, selector))
		return true;
	if (!strpbrk(selector, "*?["))
		return false;
	EACH(endpoint, policy->endpoints, policy->endpoint_count)
		if (pattern_matches(selector, endpoint->host))
			return true;
	return false;
}
