# OpenAI's Codex CLI, with an API key or a ChatGPT account. Sources of the hosts:
# https://github.com/openai/codex/blob/main/codex-rs/model-provider-info/src/lib.rs
# https://github.com/openai/codex/blob/main/codex-rs/login/src/server.rs
# Left out: telemetry and the check for updates.
version: 1

network_policies:
  codex:
    endpoints:
      - {host: api.openai.com, port: 443}   # with an API key
      - {host: chatgpt.com, port: 443}      # with an account
      - {host: auth.openai.com, port: 443}  # sign-in
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  codex:
    middleware: egress-watchdog
    order: 123
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [api.openai.com, chatgpt.com]

  # Signing in sends little.
  codex-account:
    middleware: egress-watchdog
    order: 124
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_day: 256 MiB
        on_exceed: throttle
    endpoints:
      include: [auth.openai.com]
