# The Claude API. Source of the host:
# https://platform.claude.com/docs/en/api/overview
version: 1

network_policies:
  anthropic:
    endpoints:
      - {host: api.anthropic.com, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  # A day has room for eight hours at 1 GB each, at full speed.
  anthropic:
    middleware: egress-watchdog
    order: 101
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        on_exceed: throttle
    endpoints:
      include: [api.anthropic.com]
