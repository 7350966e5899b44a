# Rust's crates.io, for building but not for publishing. Source of the hosts:
# https://crates.io/data-access
version: 1

network_policies:
  crates:
    endpoints:
      - {host: index.crates.io, port: 443}
      - {host: static.crates.io, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits.
  crates:
    middleware: egress-watchdog
    order: 136
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [index.crates.io, static.crates.io]
