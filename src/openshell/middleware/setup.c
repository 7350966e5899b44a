/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/setup.h"

#include "openshell/middleware/token.h"
#include "policy/number.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Given as the passphrase, so that OpenSSL never prompts for one. */
static char no_passphrase[] = "";

static void complain(const char *path, const char *remedy) {
	unsigned long error = ERR_get_error();
	const char *cause =
		ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
	fail("%s: %s\n  fix: %s", path, cause ? cause : "the wrong kind of key", remedy);
	ERR_clear_error();
}

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offers, unsigned offers_size, void *data) {
	(void)tls, (void)data;
	struct cursor rest = { offers, offers_size }, name;
	while (cursor_u8(&rest, size) && cursor_take(&rest, *size, &name)) {
		*chosen = name.at;
		if (cursor_is_text(name, "h2"))
			return SSL_TLSEXT_ERR_OK;
	}
	return SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *setup_tls(const char *certificate_path, const char *key_path) {
	SSL_CTX *tls = must(SSL_CTX_new(TLS_server_method()));
	SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
	SSL_CTX_set_cipher_list(tls, "ECDHE+AESGCM:ECDHE+CHACHA20"); /* what HTTP/2 allows of TLS 1.2 */
	SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
	SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(tls, 0);
	SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
	/* Otherwise one read goes on for as long as a peer sends records that hold no data. */
	SSL_CTX_clear_mode(tls, SSL_MODE_AUTO_RETRY);
	SSL_CTX_set_alpn_select_cb(tls, choose_protocol, NULL);
	SSL_CTX_set_default_passwd_cb_userdata(tls, no_passphrase);
	if (SSL_CTX_use_certificate_chain_file(tls, certificate_path) != 1)
		complain(certificate_path, "--tls-cert takes a certificate in PEM, followed by its chain");
	else if (SSL_CTX_use_PrivateKey_file(tls, key_path, SSL_FILETYPE_PEM) != 1 ||
	         SSL_CTX_check_private_key(tls) != 1)
		complain(key_path, "--tls-key takes the certificate's key in PEM, with no passphrase");
	else
		return tls;
	SSL_CTX_free(tls);
	return NULL;
}

struct verifier *setup_verifier(const char *key_path, const char *gateway_id) {
	uint8_t raw[TOKEN_KEY_SIZE];
	BIO *file = BIO_new_file(key_path, "r");
	EVP_PKEY *key = file ? PEM_read_bio_PUBKEY(file, NULL, NULL, no_passphrase) : NULL;
	bool sound = key && EVP_PKEY_is_a(key, "ED25519") &&
	             EVP_PKEY_get_raw_public_key(key, raw, &(size_t){ sizeof raw }) == 1;
	EVP_PKEY_free(key);
	BIO_free(file);
	if (sound)
		return verifier_new(raw, gateway_id);
	complain(key_path,
	         "--jwt-public-key takes the gateway's Ed25519 public key in PEM: public.pem of the "
	         "Secret openshell-jwt-keys");
	return NULL;
}

static struct addrinfo *resolve(const char *host_and_port) {
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	AUTO_FREE char *copy = must_copy(host_and_port);
	char *host = copy, *colon = strrchr(copy, ':');
	uint64_t port;
	struct addrinfo *found;
	if (!colon || !number_parse(colon + 1, &port) || !port || port > UINT16_MAX)
		return NULL;
	*colon = '\0';
	if (*host == '[' && colon[-1] == ']') {
		host++;
		colon[-1] = '\0';
	}
	return getaddrinfo(host, colon + 1, &hints, &found) == 0 ? found : NULL;
}

int setup_listener(const char *host_and_port) {
	struct addrinfo *address = resolve(host_and_port);
	if (!address) {
		fail("--listen cannot be \"%s\"\n  fix: write HOST:PORT, such as 0.0.0.0:50051 or "
		     "[::1]:50051",
		     host_and_port);
		return -EXIT_USAGE;
	}
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0) {
		int status = fail("cannot listen on %s: %m", host_and_port);
		release_fd(&fd);
		fd = -status;
	}
	freeaddrinfo(address);
	return fd;
}

size_t setup_descriptors(size_t wanted) {
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	const struct rlimit raised = { MIN(wanted, limit.rlim_max), limit.rlim_max };
	return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : MIN(wanted, limit.rlim_cur);
}
