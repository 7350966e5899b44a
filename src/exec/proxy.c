/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "exec/proxy.h"

#include "exec/network.h"
#include "policy/proxies.h"

#include <stdlib.h>
#include <string.h>

/* Returns false if no sandbox could have such a proxy. */
static bool add_proxy(json_t *setup, const char *host, const char *port) {
	bool loopback = strcmp(host, "127.0.0.1") == 0 || strcasecmp(host, "localhost") == 0;
	AUTO_FREE char *text = must_format("%s:%s", loopback ? UPLINK_HOST4 : host, port);
	struct proxy_config proxy = { 0 };
	if (proxy_parse(text, &proxy))
		return false;
	json_array_append_new(json_object_get(json_object_get(setup, "config"), "proxies"), json_text(text));
	if (loopback)
		json_array_append_new(json_object_get(setup, "loopback_ports"), json_integer(proxy.port));
	return true;
}

/* [http://][USER:PASSWORD@]HOST[:PORT][/] */
static bool add_url(json_t *setup, const char *url) {
	static const char scheme[] = "http://";
	if (strncasecmp(url, scheme, strlen(scheme)) == 0)
		url += strlen(scheme);
	else if (strstr(url, "://"))
		return false;
	AUTO_FREE char *host = must_copy(strchr(url, '@') ? strrchr(url, '@') + 1 : url);
	host[strcspn(host, "/")] = '\0';
	char *colon = strrchr(host, ':');
	/* curl takes 1080 for the default port, and most other clients 80. */
	if (!colon || strchr(colon, ']'))
		return add_proxy(setup, host, "80") && add_proxy(setup, host, "1080");
	*colon = '\0';
	return add_proxy(setup, host, colon + 1);
}

void exec_follow_proxies(json_t *setup) {
	static const char *const variables[] = { "https_proxy", "HTTPS_PROXY", "http_proxy",
		                                 "HTTP_PROXY",  "all_proxy",   "ALL_PROXY" };
	put_array(json_object_get(setup, "config"), "proxies");
	EACH(variable, variables, COUNT(variables)) {
		const char *url = getenv(*variable);
		/* The value may hold a password. */
		if (url && *url && !add_url(setup, url))
			fail("the command cannot use the proxy in %s\n"
			     "  fix: give an HTTP proxy, as http://HOST:PORT; on this machine, as "
			     "http://127.0.0.1:PORT",
			     *variable);
	}
}
