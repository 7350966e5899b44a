# Debian's archive. Sources of the hosts:
# https://manpages.debian.org/bookworm/apt/sources.list.5.en.html
# https://www.debian.org/doc/manuals/securing-debian-manual/ch07.en.html
version: 1

network_policies:
  debian:
    endpoints:
      - {host: deb.debian.org, ports: [80, 443]}
      - {host: security.debian.org, ports: [80, 443]}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits.
  debian:
    middleware: egress-watchdog
    order: 133
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [deb.debian.org, security.debian.org]
