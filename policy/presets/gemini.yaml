# The Gemini API. Source of the host:
# https://github.com/googleapis/googleapis/blob/master/google/ai/generativelanguage/v1/generativelanguage_v1.yaml
version: 1

network_policies:
  gemini:
    endpoints:
      - {host: generativelanguage.googleapis.com, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  # A day has room for eight hours at 1 GB each, at full speed.
  gemini:
    middleware: egress-watchdog
    order: 103
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        on_exceed: throttle
    endpoints:
      include: [generativelanguage.googleapis.com]
