# SPDX-License-Identifier: GPL-2.0-or-later
"""state.db as another program sees it."""

import contextlib
import hashlib
import sqlite3

TABLES = "sandboxes meters bindings flows tallies facts attachments evidence".split()


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as store, store:
        return store.execute(statement).fetchall()


def encode(value):
    if isinstance(value, int):
        return b"1 %d " % value
    if value is None:
        return b"5 0 "
    kind, data = (3, value.encode()) if isinstance(value, str) else (4, value)
    return b"%d %d %s" % (kind, len(data), data)


def digest_of(path):
    rows = run_sql(path, "SELECT 'schema', sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'")
    rows += [row for table in TABLES for row in run_sql(path, f"SELECT '{table}', * FROM {table}")]
    digest = 0
    for row in rows:
        hashed = hashlib.blake2b(b"".join(map(encode, row)), digest_size=16).digest()
        digest ^= int.from_bytes(hashed[:8], "big", signed=True)
    return digest


def edit_store(path, statement):
    """As if egwd had saved the change itself."""
    run_sql(path, statement)
    run_sql(path, f"UPDATE digest SET value = {digest_of(path)}")
