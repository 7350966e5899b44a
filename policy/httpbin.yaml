# One host, and at most 1 MiB sent to it in any minute, and 256 MiB in any day. A sandbox that tries to send
# more is quarantined.
version: 1

network_policies:
  httpbin:
    endpoints:
      - host: httpbin.org
        port: 443

network_middlewares:
  egress-watchdog:
    middleware: egress-watchdog
    on_error: fail_closed
    config:
      budget:
        bytes_per_minute: 1048576
        bytes_per_day: 256 MiB
    endpoints:
      include: ["httpbin.org"]
