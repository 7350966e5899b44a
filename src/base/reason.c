/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/reason.h"

static const struct {
	const char *code, *text;
} reasons[REASON_COUNT] = {
	[REASON_NONE] = { "", "" },
	[REASON_HOST_NOT_ALLOWED] = { "host_not_allowed", "the policy does not list this host" },
	[REASON_PORT_NOT_ALLOWED] = { "port_not_allowed",
	                              "the policy lists this host, but not on this port" },
	[REASON_ADDRESS_NOT_ALLOWED] = { "address_not_allowed",
	                                 "the policy does not let this host have this address" },
	[REASON_ADDRESS_NOT_RESOLVED] = { "address_not_resolved",
	                                  "no lookup by this sandbox tied an allowed name to this address" },
	[REASON_CONTROL_NODE] = { "control_node_not_allowed",
	                          "this port of the control node was not allowed" },
	[REASON_NAME_MISSING] = { "name_missing", "this port needs a TLS server name or an HTTP Host" },
	[REASON_NAME_TIMEOUT] = { "name_timeout", "the server name did not arrive in time" },
	[REASON_NAME_MALFORMED] = { "name_malformed",
	                            "the TLS hello or HTTP head is malformed or ambiguous" },
	[REASON_STREAM_CONFLICT] = { "stream_conflict", "two segments disagree about the same bytes" },
	[REASON_PROTOCOL_NOT_ALLOWED] = { "protocol_not_allowed", "only TCP and DNS may leave" },
	[REASON_RESOLVER_NOT_ALLOWED] = { "resolver_not_allowed",
	                                  "DNS may go only to the configured resolvers" },
	[REASON_QUERY_MALFORMED] = { "query_malformed",
	                             "the DNS query holds more or less than one question" },
	[REASON_ANSWER_UNEXPECTED] = { "answer_unexpected", "the DNS answer matches no outstanding query" },
	[REASON_PACKET_MALFORMED] = { "packet_malformed", "the packet is malformed" },
	[REASON_SOURCE_UNKNOWN] = { "source_unknown",
	                            "no sandbox or node has this address on this interface" },
	[REASON_FLOW_UNKNOWN] = { "flow_unknown", "the start of this connection was not seen" },
	[REASON_LIMIT_REACHED] = { "limit_reached", "the sandbox has used up its share of a table" },
	[REASON_BUDGET_EXCEEDED] = { "egress_budget_exceeded", "the budget for this host is spent" },
	[REASON_QUARANTINED] = { "sandbox_quarantined", "the sandbox is quarantined" },
	[REASON_NODE_CUT] = { "node_cut", "the node is cut off" },
	[REASON_CREDENTIAL_PROBE] = { "credential_probe", "the node's credential was used to pry" },
	[REASON_POLICY_FAULTY] = { "policy_faulty", "the policy has a fault, so nothing is allowed" },
	[REASON_PARSER_FAILED] = { "parser_failed", "the parser failed, on these bytes or just before them" },
	[REASON_HOST_DENIED] = { "host_denied", "the operator's deny list has this host" },
	[REASON_TCP_OPTION_NOT_ALLOWED] = { "tcp_option_not_allowed",
	                                    "after the SYN, only timestamps and SACK may be sent" },
	[REASON_PACKET_INVALID] = { "packet_invalid",
	                            "the packet does not fit its connection, or is not tracked" },
	[REASON_FRAGMENT_TOO_SMALL] = { "fragment_too_small",
	                                "only the last fragment may be under 1,200 bytes" },
	[REASON_RATE_LIMITED] = { "rate_limited", "too many packets a second needed a decision" },
	[REASON_WRONG_INTERFACE] = { "wrong_interface",
	                             "a governed packet came in on an interface that is not governed" },
	[REASON_POOL_QUARANTINED] = { "pool_quarantined", "the sandbox's pool is quarantined" },
	[REASON_NAME_MISMATCH] = { "name_mismatch",
	                           "the name inside the tunnel is not the one that CONNECT gave" },
	[REASON_REQUEST_OUT_OF_TURN] = { "request_out_of_turn", "a CONNECT needs a connection of its own, "
	                                                        "and must wait for its answer" },
	[REASON_PROXY_NOT_LISTED] = { "proxy_not_listed", "the configuration no longer lists this proxy" },
	[REASON_INBOUND_NOT_ALLOWED] = { "inbound_not_allowed",
	                                 "only this machine may use a container's published port" },
};

const char *reason_code(enum reason reason) {
	return reasons[reason].code;
}

const char *reason_text(enum reason reason) {
	return reasons[reason].text;
}
