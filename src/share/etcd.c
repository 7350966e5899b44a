/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "share/etcd.h"

#include "base/thread.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <etcd.pb-c.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FRAME_HEAD 5 /* a flag for compression, and the length */
#define ANSWER_SIZE (16 * MIB)
#define ANSWER_WITHIN_MS 1500L
#define KEEPALIVE_S 2L
#define REWATCH_US 500000
#define COMPARE_MOD_REVISION 2

struct etcd {
	const struct etcd_config *config;
	CURL *curl;
	struct curl_slist *headers;
	size_t endpoint;
	uint64_t connected_ms;
	char *watched;
	int wake_fd; /* -1 unless it watches */
	uint8_t *answer;
	size_t size;
};

static size_t on_body(char *bytes, size_t one, size_t count, void *context) {
	struct etcd *etcd = context;
	if (etcd->wake_fd >= 0)
		return eventfd_write(etcd->wake_fd, 1) == 0 ? one * count : 0;
	if (etcd->size + count > ANSWER_SIZE)
		return 0;
	etcd->answer = must(realloc(etcd->answer, etcd->size + count + 1));
	memcpy(etcd->answer + etcd->size, bytes, count);
	etcd->size += count;
	return one * count;
}

struct etcd *etcd_new(const struct etcd_config *config) {
	/* With the last, a member that has lost its leader fails at once. */
	static const char *const headers[] = { "content-type: application/grpc", "te: trailers",
		                               "hasleader: true" };
	struct etcd *etcd = must_alloc(sizeof *etcd);
	CURL *curl = must(curl_easy_init());
	*etcd = (struct etcd){ .config = config, .curl = curl, .wake_fd = -1 };
	EACH(header, headers, COUNT(headers))
		etcd->headers = must(curl_slist_append(etcd->headers, *header));
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, etcd->headers);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_2TLS);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_CAINFO, config->ca_file);
	curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	curl_easy_setopt(curl, CURLOPT_SSLCERT, config->cert_file);
	curl_easy_setopt(curl, CURLOPT_SSLKEY, config->key_file);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_MAXCONNECTS, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, ANSWER_WITHIN_MS);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_S);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_S);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, etcd);
	return etcd;
}

uint64_t etcd_connected_ms(const struct etcd *etcd) {
	return etcd->connected_ms;
}

/* An error comes in the headers, and success in the trailers. */
static const char *grpc_field(const struct etcd *etcd, const char *name, const char *otherwise) {
	struct curl_header *field;
	return curl_easy_header(etcd->curl, name, 0, CURLH_HEADER | CURLH_TRAILER, -1, &field) == CURLHE_OK
	               ? field->value
	               : otherwise;
}

/* After a fault, the next call goes to the next member. */
static char *call(struct etcd *etcd, const char *method, const ProtobufCMessage *message, long limit_ms) {
	const char *endpoint = etcd->config->endpoints[etcd->endpoint];
	size_t size = protobuf_c_message_get_packed_size(message);
	AUTO_FREE uint8_t *frame = must_alloc(FRAME_HEAD + size);
	AUTO_FREE char *url = must_format("%s/etcdserverpb.%s", endpoint, method);
	memcpy(frame + 1, &(uint32_t){ htonl((uint32_t)size) }, sizeof(uint32_t));
	protobuf_c_message_pack(message, frame + FRAME_HEAD);
	curl_easy_setopt(etcd->curl, CURLOPT_URL, url);
	curl_easy_setopt(etcd->curl, CURLOPT_POSTFIELDSIZE, (long)(FRAME_HEAD + size));
	curl_easy_setopt(etcd->curl, CURLOPT_POSTFIELDS, frame);
	curl_easy_setopt(etcd->curl, CURLOPT_TIMEOUT_MS, limit_ms);
	etcd->size = 0;
	long connections = 0;
	CURLcode code = curl_easy_perform(etcd->curl);
	curl_easy_getinfo(etcd->curl, CURLINFO_NUM_CONNECTS, &connections);
	if (connections)
		etcd->connected_ms = boot_clock_ms();
	if (code == CURLE_OK && etcd->size >= FRAME_HEAD &&
	    strcmp(grpc_field(etcd, "grpc-status", "0"), "0") == 0)
		return NULL;
	etcd->endpoint = (etcd->endpoint + 1) % etcd->config->endpoint_count;
	return must_format("etcd at %s: %.200s", endpoint,
	                   code == CURLE_OK ? grpc_field(etcd, "grpc-message", "its answer is not etcd's")
	                                    : curl_easy_strerror(code));
}

static ProtobufCBinaryData bytes_of(const char *text) {
	return (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
}

static char *read_result(const struct etcd *etcd, struct etcd_txn *txn) {
	Etcd__TxnResult *result =
		etcd__txn_result__unpack(NULL, etcd->size - FRAME_HEAD, etcd->answer + FRAME_HEAD);
	const Etcd__RangeResult *range =
		result && result->n_results ? result->results[result->n_results - 1]->range : NULL;
	txn->put = range && result->succeeded;
	EACH(pair, range ? range->pairs : NULL, range->n_pairs) {
		struct cursor name = { (*pair)->key.data, (*pair)->key.len }, prefix;
		if (cursor_take(&name, strlen(txn->prefix), &prefix))
			txn->take(txn->context, name,
			          (struct cursor){ (*pair)->value.data, (*pair)->value.len },
			          (*pair)->mod_revision);
	}
	char *fault = range ? NULL : must_copy("etcd's answer cannot be read");
	etcd__txn_result__free_unpacked(result, NULL);
	return fault;
}

char *etcd_transact(struct etcd *etcd, struct etcd_txn *txn) {
	AUTO_FREE char *end = must_copy(txn->prefix);
	end[strlen(end) - 1]++;
	Etcd__Compare compare = ETCD__COMPARE__INIT;
	compare.target = COMPARE_MOD_REVISION;
	compare.key = bytes_of(txn->key);
	compare.mod_revision = txn->revision;
	Etcd__Put value = ETCD__PUT__INIT, notice = ETCD__PUT__INIT;
	value.key = compare.key;
	value.has_value = true;
	value.value = bytes_of(txn->value);
	notice.key = bytes_of(txn->touch ?: "");
	Etcd__Range range = ETCD__RANGE__INIT;
	range.key = bytes_of(txn->prefix);
	range.has_range_end = true;
	range.range_end = bytes_of(end);

	Etcd__Operation touch = ETCD__OPERATION__INIT, put = touch, get = touch;
	Etcd__Operation *operations[] = { &touch, &put, &get };
	touch.put = &notice;
	put.put = &value;
	get.range = &range;
	Etcd__Txn request = ETCD__TXN__INIT;
	request.compare = &compare;
	request.success = operations + !txn->touch;
	request.n_success = COUNT(operations) - !txn->touch;
	request.failure = &operations[COUNT(operations) - 1];
	request.n_failure = 1;
	return call(etcd, "KV/Txn", &request.base, ANSWER_WITHIN_MS) ?: read_result(etcd, txn);
}

static void *watch_forever(void *context) {
	struct etcd *etcd = context;
	Etcd__Range key = ETCD__RANGE__INIT;
	Etcd__Watch request = ETCD__WATCH__INIT;
	key.key = bytes_of(etcd->watched);
	request.create = &key;
	/* A new watch says at once that it has begun, so a change in between is not missed. */
	for (;; usleep(REWATCH_US))
		free(call(etcd, "Watch/Watch", &request.base, 0));
	return NULL;
}

void etcd_watch(const struct etcd_config *config, const char *key, int wake_fd) {
	struct etcd *etcd = etcd_new(config);
	etcd->watched = must_copy(key);
	etcd->wake_fd = wake_fd;
	pthread_detach(thread_start(watch_forever, etcd));
}
