/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/ruleset.h"

#include "base/child.h"
#include "base/info.h"
#include "kernel/expression.h"
#include "kernel/queue.h"
#include "kernel/renewal.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/x_tables.h>
#include <linux/netfilter/xt_NFQUEUE.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NFT_TIME_LIMIT_MS (2 * MINUTE_MS)

/* The files that are installed for reading are the very ones that are loaded. */
__asm__(".pushsection .rodata\nruleset_text: .incbin \"" RULESET_PATH "\"\n"
        ".incbin \"" LINKS_RULESET_PATH "\"\n"
        ".incbin \"" PORTS_RULESET_PATH "\"\n.byte 0\n.popsection");
extern const char ruleset_text[] __attribute__((visibility("hidden")));

static const struct family {
	uint16_t number;
	const char *name;
} families[] = { { NFPROTO_INET, "inet" }, { NFPROTO_ARP, "arp" }, { NFPROTO_BRIDGE, "bridge" } };

static void define_priority(FILE *script, const char *name, uint32_t priority) {
	fprintf(script, "define %s = %x:%x\n", name, priority >> 16, priority & 0xffff);
}

char *ruleset_script(const struct ruleset_options *options, const struct elements *const *lists,
                     size_t count) {
	uint32_t mask = options->conntrack_mask;
	char *text = NULL;
	size_t size;
	FILE *script = must(open_memstream(&text, &size));
	fprintf(script,
	        "define marks = %#x\ndefine others = %#x\ndefine slot = %#x\ndefine pending = %#x\n"
	        "define free = %#x\ndefine unanswered = %#x\ndefine answered = %#x\ndefine stamp = %#x\n",
	        mask, ~mask, mark_pack(mask, MARK_SLOT), mark_pack(mask, MARK_PENDING),
	        mark_pack(mask, MARK_FREE), mark_pack(mask, MARK_UNANSWERED),
	        ~mark_pack(mask, MARK_UNANSWERED), options->packet_bit);
	fprintf(script, "define lifeline = %#x\n", mark_pack(mask, MARK_LIFELINE));
	fprintf(script, "define unstamped = %#x\n", ~options->packet_bit);
	const struct address info4 = info_address(AF_INET), info6 = info_address(AF_INET6);
	fprintf(script, "define info4 = %s\ndefine info6 = %s\n", address_text(&info4).text,
	        address_text(&info6).text);
	define_priority(script, "granted", QUEUE_GRANTED);
	define_priority(script, "flow_control", QUEUE_FLOW_CONTROL);
	define_priority(script, "quotas_reset", QUEUE_QUOTAS_RESET);
	define_priority(script, "odd_option", QUEUE_DROPPED(REASON_TCP_OPTION_NOT_ALLOWED));
	define_priority(script, "invalid", QUEUE_DROPPED(REASON_PACKET_INVALID));
	define_priority(script, "small_fragment", QUEUE_DROPPED(REASON_FRAGMENT_TOO_SMALL));
	define_priority(script, "too_fast", QUEUE_DROPPED(REASON_RATE_LIMITED));
	define_priority(script, "wrong_interface", QUEUE_DROPPED(REASON_WRONG_INTERFACE));
	define_priority(script, "inbound", QUEUE_DROPPED(REASON_INBOUND_NOT_ALLOWED));
	EACH(family, families, COUNT(families))
		if (options->renewing)
			renewal_write(options->renewing, family->number, family->name, ruleset_text, script);
		else
			fprintf(script, "add table %s " NFT_TABLE "\ndelete table %s " NFT_TABLE "\n",
			        family->name, family->name);
	fputs(ruleset_text, script);
	for (size_t i = 0; i < count; i++)
		elements_write(lists[i], script);
	if (options->copies_group)
		fprintf(script, "add rule inet " NFT_TABLE " copy log group %u accept\n",
		        options->copies_group);
	if (options->epoch_counter)
		fprintf(script, "add counter inet " NFT_TABLE " %s packets %" PRIu64 " bytes 1\n",
		        options->epoch_counter, FIRST_PACKET);
	fclose(script);
	return must(text);
}

/* `argv` has room for the program in its first place. */
static int run_nft(const char **argv, const char *input, int output, uint64_t limit_ms) {
	/* An ordinary user's PATH often lacks sbin. */
	static const char *const places[] = { "nft", "/usr/sbin/nft", "/sbin/nft" };
	int status = -ENOENT;
	for (size_t i = 0; status == -ENOENT && i < COUNT(places); i++) {
		argv[0] = places[i];
		status = child_run(argv, input, output, limit_ms);
	}
	return status;
}

bool ruleset_list(int output) {
	return run_nft((const char *[]){ NULL, "--terse", "list", "ruleset", NULL }, "", output, MINUTE_MS) ==
	       0;
}

int ruleset_run(const char *script, char **complaint) {
	AUTO_FD int output = memfd_create("nft", MFD_CLOEXEC);
	int status = run_nft((const char *[]){ NULL, "-f", "-", NULL }, script, output, NFT_TIME_LIMIT_MS);
	*complaint = must_alloc(2 * KIB);
	if (pread(output, *complaint, 2 * KIB - 1, 0) < 0)
		**complaint = '\0';
	return status > 0 ? -EINVAL : status;
}

static void add_queue_rule(struct nft *nft, const char *chain, uint16_t number, bool native) {
	char comment[64];
	snprintf(comment, sizeof comment, "to egwd, on queue %u", number);
	struct nftnl_rule *rule = nft_rule(NFT_TABLE, chain, comment);
	struct nftnl_expr *queue = nft_expression(rule, native ? "queue" : "target");
	if (native) {
		nftnl_expr_set_u16(queue, NFTNL_EXPR_QUEUE_NUM, number);
		nftnl_expr_set_u16(queue, NFTNL_EXPR_QUEUE_TOTAL, 1);
	} else {
		struct xt_NFQ_info_v3 *info = must_alloc(XT_ALIGN(sizeof *info)); /* libnftnl frees it */
		*info = (struct xt_NFQ_info_v3){ .queuenum = number, .queues_total = 1 };
		nftnl_expr_set_str(queue, NFTNL_EXPR_TG_NAME, "NFQUEUE");
		nftnl_expr_set_u32(queue, NFTNL_EXPR_TG_REV, 3);
		nftnl_expr_set(queue, NFTNL_EXPR_TG_INFO, info, XT_ALIGN(sizeof *info));
	}
	nft_remove_rules(nft, NFPROTO_INET, NFT_TABLE, chain);
	nft_add_rule(nft, rule, 0);
	rule_conclude(nft, nft_rule(NFT_TABLE, chain, NULL), NF_DROP);
}

static int connect_by(struct nft *nft, uint16_t number, bool native) {
	add_queue_rule(nft, "judge_queue", number, native);
	add_queue_rule(nft, "lease_queue", number + 1, native);
	return nft_commit(nft);
}

int ruleset_connect(struct nft *nft, uint16_t number) {
	return connect_by(nft, number, true) ? connect_by(nft, number, false) : 0;
}

static int remove_tables(struct nft *nft) {
	nft_remove_table(nft, NFPROTO_INET, NFT_GUARD_TABLE);
	nft_remove_table(nft, NFPROTO_INET, NFT_TABLE);
	nft_remove_table(nft, NFPROTO_ARP, NFT_TABLE);
	nft_remove_table(nft, NFPROTO_BRIDGE, NFT_TABLE);
	nft_remove_table(nft, NFPROTO_NETDEV, NFT_TABLE);
	return nft_commit(nft);
}

int ruleset_remove(struct nft *nft) {
	int error = remove_tables(nft);
	if (error == -EPERM && guard_release())
		error = remove_tables(nft);
	if (!error)
		ruleset_unstamp(nft);
	return error;
}
