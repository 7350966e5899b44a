/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/proxies.h"

#include "policy/address_class.h"
#include "policy/field.h"
#include "policy/pattern.h"

#include <string.h>

#define PROXIES 16

const char *proxy_parse(const char *text, struct proxy_config *proxy) {
	enum { DNS = 53 };
	if (strpbrk(text, "/@"))
		return "write HOST:PORT, with no scheme, password or path";
	const char *remedy = pattern_parse_with_port(text, PATTERN_NAME, proxy->host, &proxy->port);
	if (remedy)
		return remedy;
	if (!address_parse(proxy->host, &proxy->address))
		proxy->address = (struct address){ 0 };
	else if (address_class_of(&proxy->address) == ADDRESS_CLASS_NEVER)
		return "give the address at which sandboxes reach the proxy";
	return proxy->port == DNS ? "give the proxy another port than that of DNS" : NULL;
}

void proxy_read(struct config *config, const struct value *item, bool for_supervisors) {
	struct proxy_config proxy = { .for_supervisors = for_supervisors };
	const char *text = read_text(item, "a proxy");
	const char *remedy = text ? proxy_parse(text, &proxy) : NULL;
	/* The text may hold a password. */
	if (remedy)
		report_error(&item->at, remedy, "the proxy is not a valid host and port");
	else if (text)
		*APPEND(config->proxies, config->proxy_count) = proxy;
}

void proxies_read(struct config *config, const struct value *list) {
	for (size_t i = 0, n = read_list(list, "proxies", PROXIES); i < n; i++)
		proxy_read(config, list_item(list, i), false);
}

bool is_proxy_name(const struct config *config, const struct sandbox_config *sandbox, const char *name) {
	EACH(proxy, config->proxies, config->proxy_count)
		if (proxy_serves(proxy, sandbox) && !proxy->address.family && strcmp(proxy->host, name) == 0)
			return true;
	return false;
}
