# GitHub Copilot CLI, on any plan. Sources of the hosts:
# https://github.com/github/docs/blob/main/content/copilot/reference/copilot-allowlist-reference.md
# https://github.com/github/gh-aw/blob/main/pkg/workflow/data/ecosystem_domains.json
# Left out: telemetry, completions in editors, and data residency under ghe.com.
version: 1

network_policies:
  copilot:
    endpoints:
      - {host: api.githubcopilot.com, port: 443}
      - {host: api.individual.githubcopilot.com, port: 443}
      - {host: api.business.githubcopilot.com, port: 443}
      - {host: api.enterprise.githubcopilot.com, port: 443}
      - {host: github.com, port: 443}                        # sign-in
      - {host: api.github.com, port: 443}                    # sign-in
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  copilot:
    middleware: egress-watchdog
    order: 127
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include:
        - api.githubcopilot.com
        - api.individual.githubcopilot.com
        - api.business.githubcopilot.com
        - api.enterprise.githubcopilot.com

  # These hosts also take pushes, so the limits are those of github.yaml.
  copilot-account:
    middleware: egress-watchdog
    order: 128
    config:
      budget:
        bytes_per_minute: 8 MiB
        bytes_per_hour: 64 MiB
        bytes_per_day: 512 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [github.com, api.github.com]
