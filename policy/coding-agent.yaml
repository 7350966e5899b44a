# An agent that talks to a model and works on GitHub. Each budget fits what its hosts are for.
version: 1

network_policies:
  model:
    endpoints:
      - {host: api.anthropic.com, port: 443}
  github:
    endpoints:
      - {host: github.com, ports: [22, 443]}
      - {host: api.github.com, port: 443}
      - {host: codeload.github.com, port: 443}

network_middlewares:
  # Every request carries the whole conversation, so this one is generous, and only slows the agent.
  # A day has room for eight hours at 1 GB each, at full speed.
  model:
    middleware: egress-watchdog
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        on_exceed: throttle
    endpoints:
      include: [api.anthropic.com]

  # Fetching sends little. A large push waits. Hosts that other files add are left to their own budgets.
  github:
    middleware: egress-watchdog
    config:
      budget:
        bytes_per_minute: 8 MiB
        bytes_per_hour: 64 MiB
        bytes_per_day: 512 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [github.com, api.github.com, codeload.github.com]
