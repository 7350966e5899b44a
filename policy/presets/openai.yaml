# The OpenAI API. Source of the host:
# https://github.com/openai/openai-openapi/blob/master/openapi.yaml
version: 1

network_policies:
  openai:
    endpoints:
      - {host: api.openai.com, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  # A day has room for eight hours at 1 GB each, at full speed.
  openai:
    middleware: egress-watchdog
    order: 102
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        on_exceed: throttle
    endpoints:
      include: [api.openai.com]
