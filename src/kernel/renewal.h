/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Replaces a table. When any base chain is removed, the kernel drops every packet that waits in a queue. So
 * with `nft->keeping_hooks` set, the table is emptied instead, and the base chains that it needs again stay.
 * The kernel may refuse that, as when a chain has changed its kind.
 */
#pragma once

#include "kernel/nft.h"

#include <stdio.h>

/* These three take the place of nft_remove_table(), nft_add_chain() and nft_commit(). */
void renewal_begin(struct nft *nft, uint16_t family, const char *table);
void renewal_add_chain(struct nft *nft, const struct base_chain *wanted);
int renewal_commit(struct nft *nft);

/*
 * Writes the commands that empty table egwd of that family, for a script that goes on to define it with
 * `text`. The chains that lead to the queues are left as they are.
 */
void renewal_write(struct nft *nft, uint16_t family, const char *family_name, const char *text, FILE *script);
/* Removes the meters' counters and quotas, which are too many for a script. No map may hold them. */
int renewal_remove_meters(struct nft *nft);
