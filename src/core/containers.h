/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The request that attached a container has `container`, with:
 *
 *   id, socket  the container, and its engine
 *   key         changes whenever `egwd docker` would describe it differently
 *   port, boot  the index of its bridge port, and the boot in which that holds
 *   project, names, published    as in struct container_config; the last as [{address, protocol, port}]
 */
#pragma once

#include "base/json.h"
#include "policy/docker.h"

/* NULL for NULL. The caller frees it. */
struct container_config *container_from(json_t *container);
void container_set_port(json_t *container, unsigned port);
