# GitHub over HTTPS: git, the API, raw files, archives and release downloads. Sources of the hosts:
# https://github.com/github/docs/blob/main/data/reusables/actions/runner-essential-communications.md
# https://github.com/github/docs/blob/main/content/copilot/reference/copilot-allowlist-reference.md
# Packets do not show whose repository is pushed to, so only the budget bounds a leak.
version: 1

network_policies:
  github:
    endpoints:
      - {host: github.com, port: 443}
      - {host: api.github.com, port: 443}
      - {host: codeload.github.com, port: 443}
      - {host: raw.githubusercontent.com, port: 443}
      - {host: objects.githubusercontent.com, port: 443}
      - {host: release-assets.githubusercontent.com, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Fetching sends little. A large push waits.
  github:
    middleware: egress-watchdog
    order: 111
    config:
      budget:
        bytes_per_minute: 8 MiB
        bytes_per_hour: 64 MiB
        bytes_per_day: 512 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include:
        - github.com
        - api.github.com
        - codeload.github.com
        - raw.githubusercontent.com
        - objects.githubusercontent.com
        - release-assets.githubusercontent.com
