# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd middleware` beside a Python service, as h2load sees them."""

import contextlib
import functools
import os
import sys
from pathlib import Path

from lab import Lab, wait_until
from lab.messages import SERVICE, evaluation
from lab.middleware import PORT, Middleware
from table import Pace, interleave, row, verdict


def is_listening(lab: Lab, port: int) -> bool:
    with contextlib.suppress(OSError), lab.control.connect("127.0.0.1", port):
        return True
    return False


def call_times(middleware: Middleware, port: int, count: int) -> list[float]:
    lab = middleware.lab
    log = lab.dir / "h2load.tsv"
    log.unlink(missing_ok=True)
    said = lab.control.run("h2load", "-n", count, "-d", lab.dir / "request", f"--log-file={log}",
                           "-H", "content-type: application/grpc", "-H", "te: trailers",
                           "-H", f"authorization: Bearer {middleware.token()}",
                           f"https://127.0.0.1:{port}{SERVICE}EvaluateHttpRequest").stdout
    # A refused call has no message, and a bare allow takes 7 bytes.
    if f"({7 * count}) data" not in said:
        raise RuntimeError(f"not every call was allowed:\n{said}")
    return sorted(float(line.split()[2]) for line in log.read_text().splitlines())


def request_layer(pace: Pace) -> None:
    with Lab() as lab, Middleware(lab) as middleware:
        lab.start()
        middleware.start()
        keys = (middleware.flags[f"--{flag}"] for flag in ("tls-cert", "tls-key", "jwt-public-key"))
        lab.control.spawn(sys.executable, "-B", Path(__file__).with_name("python_service.py"), PORT + 1,
                          *keys, env={"PYTHONPATH": os.environ["PYTHONPATH"]})
        wait_until(lambda: is_listening(lab, PORT + 1), "the Python service")
        message = evaluation(65536, {"bytes_per_minute": 1 << 40}).SerializeToString()
        (lab.dir / "request").write_bytes(b"\0" + len(message).to_bytes(4, "big") + message)
        count = int(1000 * pace.seconds)
        results = interleave(pace, {name: functools.partial(call_times, middleware, port, count)
                                    for name, port in (("egwd", PORT), ("Python", PORT + 1))})
    for share in 50, 99:
        took = row(f"Request layer, 64 KiB, p{share}, µs",
                   {name: [times[len(times) * share // 100] for times in rounds]
                    for name, rounds in results.items()})
        ratio = took["egwd"] / took["Python"]
        verdict("a third of Python's", f"{ratio:.3f}", ratio <= 1 / 3)
