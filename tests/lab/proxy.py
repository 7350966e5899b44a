# SPDX-License-Identifier: GPL-2.0-or-later
"""A company's proxy: Squid, on the lab's internet."""

from .host import Host
from .servers import PROXY, RESOLVER, start

PORT = 3128
USER, PASSWORD = "agent", "sesame"

SQUID_CONF = """
pid_filename none
cache deny all
cache_mem 0
cache_log /dev/null
netdb_filename none
pinger_enable off
visible_hostname proxy.example.com
hosts_file none
max_filedescriptors 1024
pipeline_prefetch 8
logformat lab %rm %ru %>Hs
"""
AUTHENTICATION = """
auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}
auth_param basic children 1
acl known proxy_auth REQUIRED
http_access deny !known
"""


class Proxy:
    """It goes wherever it is asked to. `listed` is for egwd.yaml's `proxies`; `url` and `env` are for
    clients, and hold the password if there is one."""

    def __init__(self, host: Host, authenticate: bool, addresses: tuple[str, ...] = ()) -> None:
        self.listed = [f"[{a}]:{PORT}" if ":" in a else f"{a}:{PORT}" for a in addresses or PROXY.values()]
        self.url = f"http://{f'{USER}:{PASSWORD}@' if authenticate else ''}{self.listed[0]}"
        self.env = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], self.url)
        self.log, users, conf = (host.home / f"squid.{name}" for name in ("log", "users", "conf"))
        users.write_text(f"{USER}:{host.run('openssl', 'passwd', '-apr1', PASSWORD).stdout}")
        conf.write_text("\n".join([
            SQUID_CONF, *(f"http_port {where}" for where in self.listed), f"dns_nameservers {RESOLVER[4]}",
            f"access_log stdio:{self.log} lab", AUTHENTICATION.format(users=users) if authenticate else "",
            "http_access allow all\n"]))
        host.run("mount", "-n", "-t", "tmpfs", "squid", "/dev/shm")
        # As root, Squid switches to another user, and an unprivileged lab has none.
        start(host, PORT, "unshare", "--map-user=1000", "--map-group=1000", "squid", "-N", "-d1", "-f", conf)

    def requests(self) -> list[tuple[str, ...]]:
        """The method, target and status of each finished request. A tunnel finishes when it closes."""
        return [tuple(line.split()) for line in self.log.read_text(errors="replace").splitlines()
                if " error:" not in line]
