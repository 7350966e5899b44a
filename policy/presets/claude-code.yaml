# Claude Code, with an API key or an account. Source of the hosts:
# https://code.claude.com/docs/en/network-config
# Left out: telemetry, the browser extension, release notes (see github.yaml), and updates of versions before
# 2.1.116, which come from storage.googleapis.com.
version: 1

network_policies:
  claude-code:
    endpoints:
      - {host: api.anthropic.com, port: 443}
      - {host: claude.ai, port: 443}            # sign-in
      - {host: platform.claude.com, port: 443}  # sign-in
      - {host: downloads.claude.ai, port: 443}  # updates and plugins
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  claude-code:
    middleware: egress-watchdog
    order: 121
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        on_exceed: throttle
    endpoints:
      include: [api.anthropic.com]

  # Signing in and downloading send little.
  claude-code-account:
    middleware: egress-watchdog
    order: 122
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [claude.ai, platform.claude.com, downloads.claude.ai]
