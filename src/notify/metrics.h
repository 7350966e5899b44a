/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Serves Prometheus metrics over HTTP. */
#pragma once

#include "base/address.h"

#define METRICS_CLIENTS 64
#define METRICS_IDLE_SECONDS 5

/* Gives the text of the metrics, which the caller frees, or NULL if there is none to be had. */
typedef char *page_source(void *context);

/* NULL, with errno set, if it cannot listen there. */
struct metrics *metrics_open(const struct address *address, uint16_t port, page_source *fetch, void *context);
void metrics_close(struct metrics *metrics);
/* Call metrics_serve() when this is readable, and after metrics_wait_ms() at the latest. */
int metrics_fd(const struct metrics *metrics);
int metrics_wait_ms(const struct metrics *metrics);
void metrics_serve(struct metrics *metrics);
