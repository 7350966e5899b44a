# Go's module proxy and checksum database. Sources of the hosts:
# https://github.com/golang/go/blob/go1.19/src/cmd/go/internal/cfg/cfg.go
# https://github.com/golang/go/issues/52908
# The proxy redirects some downloads to storage.googleapis.com. That host takes uploads to anyone's bucket, so
# only the budget bounds a leak.
version: 1

network_policies:
  go:
    endpoints:
      - {host: proxy.golang.org, port: 443}
      - {host: sum.golang.org, port: 443}
      - {host: storage.googleapis.com, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits.
  go:
    middleware: egress-watchdog
    order: 135
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [proxy.golang.org, sum.golang.org, storage.googleapis.com]
