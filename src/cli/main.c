/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"
#include "cli/route.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum option_bit {
	STRICT = 1 << 5,
	REPLACE = 1 << 6,
	DENY = 1 << 7,
	BY_NAME = 1 << 0, /* no option: the command may be for an `egwd exec` */
	NAME = 1 << 1,
	QUIET = 1 << 2,
	INTO = 1 << 3,
	POOL = 1 << 28,
	CONFIG = 1 << 8,
	JSON = 1 << 9,
	REASON = 1 << 10,
	KEEP_SPENT = 1 << 11,
	POLICY = 1 << 12,
	ADDRESS = 1 << 13,
	NODE = 1 << 14,
	INTERFACE = 1 << 15,
	LISTEN = 1 << 16,
	TLS_CERT = 1 << 17,
	TLS_KEY = 1 << 18,
	JWT_PUBLIC_KEY = 1 << 19,
	GATEWAY_ID = 1 << 20,
	FOLLOW = 1 << 21,
	SANDBOX = 1 << 22,
	DECISION = 1 << 23,
	LEARN = 1 << 24,
	SINCE = 1 << 25,
	HOST = 1 << 26,
	FOR = 1 << 29,
	BYTES = 1 << 30,
};

static const struct option options[] = {
	{ "config", required_argument, NULL, CONFIG },
	{ "json", no_argument, NULL, JSON },
	{ "reason", required_argument, NULL, REASON },
	{ "keep-spent", no_argument, NULL, KEEP_SPENT },
	{ "policy", required_argument, NULL, POLICY },
	{ "address", required_argument, NULL, ADDRESS },
	{ "node", required_argument, NULL, NODE },
	{ "interface", required_argument, NULL, INTERFACE },
	{ "listen", required_argument, NULL, LISTEN },
	{ "tls-cert", required_argument, NULL, TLS_CERT },
	{ "tls-key", required_argument, NULL, TLS_KEY },
	{ "jwt-public-key", required_argument, NULL, JWT_PUBLIC_KEY },
	{ "gateway-id", required_argument, NULL, GATEWAY_ID },
	{ "follow", no_argument, NULL, FOLLOW },
	{ "sandbox", required_argument, NULL, SANDBOX },
	{ "decision", required_argument, NULL, DECISION },
	{ "learn", optional_argument, NULL, LEARN },
	{ "strict", no_argument, NULL, STRICT },
	{ "replace", no_argument, NULL, REPLACE },
	{ "deny", required_argument, NULL, DENY },
	{ "name", required_argument, NULL, NAME },
	{ "quiet", no_argument, NULL, QUIET },
	{ "into", required_argument, NULL, INTO },
	{ "for", required_argument, NULL, FOR },
	{ "bytes", required_argument, NULL, BYTES },
	{ "since", required_argument, NULL, SINCE },
	{ "host", required_argument, NULL, HOST },
	{ "pool", required_argument, NULL, POOL },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static const struct command {
	const char *name, *usage, *summary;
	int (*run)(const struct arguments *arguments);
	int options;
	size_t least, most; /* operands */
} commands[] = {
	{ "run", "", "run the daemon in the foreground", command_run, CONFIG, 0, 0 },
	{ "status", "[NAME] [--json]", "show sandboxes, nodes and what they have sent", command_status,
	  BY_NAME | CONFIG | JSON, 0, 1 },
	{ "top", "[NAME]", "watch budgets and refusals live", command_top, BY_NAME | CONFIG, 0, 1 },
	{ "log", "[--follow] [--since TIME] [--sandbox NAME] [--host HOST] [--decision allow|deny] [--json]",
	  "show events", command_log, BY_NAME | CONFIG | FOLLOW | SINCE | SANDBOX | HOST | DECISION | JSON, 0,
	  0 },
	{ "usage", "[NAME] [--since TIME] [--host HOST] [--json]",
	  "show bytes and connections by host over time", command_usage,
	  BY_NAME | CONFIG | SINCE | HOST | JSON, 0, 1 },
	{ "check", "[--strict] [POLICY...]", "validate policies, or with none the configuration",
	  command_check, CONFIG | STRICT, 0, SIZE_MAX },
	{ "explain", "(--policy POLICY... | --sandbox NAME) [--address ADDRESS] HOST:PORT",
	  "say whether a policy allows a host, and why", command_explain,
	  BY_NAME | CONFIG | POLICY | SANDBOX | ADDRESS, 1, 1 },
	{ "bound", "[NAME | --policy POLICY...] [--json]",
	  "show the most that can leave in a minute, an hour and a day", command_bound,
	  BY_NAME | CONFIG | POLICY | JSON, 0, 1 },
	{ "exec", "[--policy POLICY]... [--learn [OUT]] [--name NAME] [--quiet] -- COMMAND [ARGUMENT...]",
	  "run one command behind a policy, or learn one from it", command_exec,
	  POLICY | LEARN | NAME | QUIET, 1, SIZE_MAX },
	{ "learn", "[--sandbox NAME] [--into FILE] [EVENTS | CAPTURE]...",
	  "write a policy from events or a capture", command_learn, SANDBOX | INTO, 0, SIZE_MAX },
	{ "replay", "--policy POLICY... [--json] CAPTURE", "show the events that a capture would cause",
	  command_replay, CONFIG | POLICY | JSON, 1, 1 },
	{ "doctor", "", "look for what would make enforcement miss or break", command_doctor, CONFIG, 0, 0 },
	{ "pending", "[NAME] [--json]", "show what was refused, and how to grant it", command_pending,
	  BY_NAME | CONFIG | JSON, 0, 1 },
	{ "grant", "NAME HOST[:PORT] [--for TIME] [--bytes SIZE] [--reason TEXT]",
	  "allow a host, or more bytes to it, for a time", command_grant,
	  BY_NAME | CONFIG | FOR | BYTES | REASON, 2, 2 },
	{ "revoke", "NAME HOST[:PORT] [--reason TEXT]", "end a grant early", command_revoke,
	  BY_NAME | CONFIG | REASON, 2, 2 },
	{ "quarantine", "(NAME | --pool NAME) [--reason TEXT]", "stop all of a sandbox's egress",
	  command_contain, BY_NAME | CONFIG | REASON | POOL, 0, 1 },
	{ "release", "(NAME [--keep-spent] | --pool NAME) [--reason TEXT]", "lift a quarantine",
	  command_contain, BY_NAME | CONFIG | REASON | KEEP_SPENT | POOL, 0, 1 },
	{ "cut", "NODE [--reason TEXT]", "disconnect a node", command_contain, CONFIG | REASON, 1, 1 },
	{ "restore", "NODE [--keep-spent] [--reason TEXT]", "reconnect a node", command_contain,
	  CONFIG | REASON | KEEP_SPENT, 1, 1 },
	{ "report", "NAME [--json]", "show the evidence of a quarantine or a cut", command_report,
	  BY_NAME | CONFIG | JSON, 1, 1 },
	{ "attach",
	  "NAME (--node NODE | --interface BRIDGE) --address ADDRESS... --policy POLICY... "
	  "[--pool NAME] [--deny HOST]... [--replace]",
	  "add a sandbox to the running daemon, or replace its policy", command_attach,
	  BY_NAME | POOL | CONFIG | NODE | INTERFACE | ADDRESS | POLICY | DENY | REPLACE, 1, 1 },
	{ "detach", "NAME", "remove an attached sandbox", command_detach, CONFIG, 1, 1 },
	{ "reload", "", "read the configuration and policies again", command_reload, CONFIG, 0, 0 },
	{ "close", "", "load the rules with no daemon, so that nothing leaves", command_close, CONFIG, 0, 0 },
	{ "teardown", "", "remove the rules, so that everything may leave", command_teardown, CONFIG, 0, 0 },
	{ "share", "", "share pools with other control nodes, through etcd", command_share, CONFIG, 0, 0 },
	{ "docker", "[setup]", "follow Docker's and Podman's containers, or set that up", command_docker,
	  CONFIG, 0, 0 },
	{ "cluster", "", "follow OpenShell's nodes and sandboxes on Kubernetes", command_cluster, CONFIG, 0,
	  0 },
	{ "middleware",
	  "--listen HOST:PORT --tls-cert FILE --tls-key FILE --jwt-public-key FILE [--gateway-id ID]",
	  "judge requests for OpenShell's supervisors", command_middleware,
	  CONFIG | LISTEN | TLS_CERT | TLS_KEY | JWT_PUBLIC_KEY | GATEWAY_ID, 0, 0 },
};

static void print_help(FILE *to) {
	fputs("usage: egwd COMMAND [--config FILE] [ARGUMENTS]\n\nAn egress watchdog for AI agents' "
	      "sandboxes.\n\n",
	      to);
	EACH(command, commands, COUNT(commands))
		fprintf(to, "  %-12s%s\n", command->name, command->summary);
	fputs("\nThe configuration is " CONFIG_PATH " unless --config names another.\n"
	      "More: egwd COMMAND --help, egwd --version, man egwd\n",
	      to);
}

static void print_usage(FILE *to, const struct command *command) {
	fprintf(to, "usage: egwd %s%s%s%s\n", command->name, *command->usage ? " " : "", command->usage,
	        command->options & CONFIG ? " [--config FILE]" : "");
}

static void take_option(struct arguments *arguments, int option) {
	switch (option) {
	case CONFIG:
		arguments->config = optarg;
		arguments->config_given = true;
		break;
	case FOR:
		arguments->duration = optarg;
		break;
	case BYTES:
		arguments->bytes = optarg;
		break;
	case SINCE:
		arguments->since = optarg;
		break;
	case HOST:
		arguments->host = optarg;
		break;
	case JSON:
		arguments->json = true;
		break;
	case REASON:
		arguments->reason = optarg;
		break;
	case KEEP_SPENT:
		arguments->keep_spent = true;
		break;
	case POLICY:
		*APPEND(arguments->policy_names, arguments->policy_count) = optarg;
		break;
	case STRICT:
		arguments->strict = true;
		break;
	case REPLACE:
		arguments->replace = true;
		break;
	case DENY:
		*APPEND(arguments->deny, arguments->deny_count) = optarg;
		break;
	case ADDRESS:
		*APPEND(arguments->addresses, arguments->address_count) = optarg;
		break;
	case LISTEN:
		arguments->listen = optarg;
		break;
	case TLS_CERT:
		arguments->tls_cert = optarg;
		break;
	case TLS_KEY:
		arguments->tls_key = optarg;
		break;
	case JWT_PUBLIC_KEY:
		arguments->jwt_public_key = optarg;
		break;
	case GATEWAY_ID:
		arguments->gateway_id = optarg;
		break;
	case FOLLOW:
		arguments->follow = true;
		break;
	case SANDBOX:
		arguments->sandbox = optarg;
		break;
	case DECISION:
		arguments->decision = optarg;
		break;
	case LEARN:
		arguments->learn = optarg ? optarg : "-";
		break;
	case NAME:
		arguments->name = optarg;
		break;
	case QUIET:
		arguments->quiet = true;
		break;
	case INTO:
		arguments->into = optarg;
		break;
	case POOL:
		arguments->pool = optarg;
		break;
	case NODE:
		arguments->node = optarg;
		break;
	default:
		arguments->interface = optarg;
	}
}

static int misused(const struct command *command) {
	print_usage(stderr, command);
	return EXIT_USAGE;
}

/* In "--learn OUT -- COMMAND", only the "--" tells that OUT is not the command. */
static bool next_is_value(int argc, char **argv) {
	for (int i = optind + 1; i < argc && argv[optind][0] != '-'; i++)
		if (strcmp(argv[i], "--") == 0)
			return true;
	return false;
}

static int check_and_run(const struct command *command, struct arguments *arguments) {
	if (command->run == command_contain && !arguments->operand_count == !arguments->pool)
		return misused(command);
	if (arguments->operand_count < command->least || arguments->operand_count > command->most)
		return misused(command);
	arguments->policies = must_alloc((arguments->policy_count + 1) * sizeof *arguments->policies);
	for (size_t i = 0; i < arguments->policy_count; i++)
		if (!(arguments->policies[i] = locate_policy(arguments, arguments->policy_names[i])))
			return EXIT_USAGE;
	int status = command->options & BY_NAME && !arguments->config ? route_command(arguments) : 0;
	return status ? status : command->run(arguments);
}

static int parse_and_run(const struct command *command, struct arguments *arguments, int argc, char **argv) {
	/* Whatever follows the command of `exec` is that command's own. */
	const char *letters =
		command->run == command_exec ? "+:h" : ":h"; /* ":" keeps getopt from printing */
	for (int option, index = 0; (option = getopt_long(argc, argv, letters, options, &index)) != -1;) {
		if (option == 'h') {
			print_usage(stdout, command);
			printf("  %s\n", command->summary);
			return EXIT_SUCCESS;
		}
		if (option == '?' || option == ':') {
			const char letter[] = { '-', (char)optopt, '\0' }, *word = argv[optind - 1];
			fail(option == ':' ? "%s needs a value" : "cannot use the option \"%s\"",
			     optopt && strncmp(word, "--", 2) != 0 ? letter : word);
			return misused(command);
		}
		if (!(option & command->options)) {
			fail("%s takes no --%s", command->name, options[index].name);
			return misused(command);
		}
		if (option == LEARN && !optarg && next_is_value(argc, argv))
			optarg = argv[optind++];
		take_option(arguments, option);
	}
	arguments->operands = argv + optind;
	arguments->operand_count = (size_t)(argc - optind);
	return check_and_run(command, arguments);
}

static int dispatch(int argc, char **argv) {
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("egwd " EGWD_VERSION);
		return EXIT_SUCCESS;
	}
	if (argc > 2 && strcmp(argv[1], "docker") == 0 && strcmp(argv[2], "setup") == 0)
		return command_docker_setup(argv + 2);
	EACH(command, commands, COUNT(commands)) {
		if (strcmp(argv[1], command->name) != 0)
			continue;
		struct arguments arguments = { .command = command->name };
		int status = parse_and_run(command, &arguments, argc - 1, argv + 1);
		EACH(path, arguments.policies, arguments.policy_count)
			free((char *)*path);
		free(arguments.exec_config);
		free(arguments.policies);
		free(arguments.policy_names);
		free(arguments.deny);
		free(arguments.addresses);
		return status;
	}
	fail("\"%s\" is not a command\n  fix: the command comes first, then its options; `egwd --help` lists "
	     "them",
	     argv[1]);
	return EXIT_USAGE;
}

int main(int argc, char **argv) {
	int status = dispatch(argc, argv);
	return fflush(stdout) == 0 || status ? status : fail("cannot write the output: %m");
}
