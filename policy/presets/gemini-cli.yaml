# Gemini CLI, with an API key or a Google account. Sources of the hosts, in order:
# https://github.com/googleapis/googleapis/blob/master/google/ai/generativelanguage/v1/generativelanguage_v1.yaml
# https://github.com/google-gemini/gemini-cli/blob/main/packages/core/src/code_assist/server.ts
# https://github.com/googleapis/google-auth-library-nodejs/blob/main/src/auth/oauth2client.ts
# Left out: telemetry, Vertex AI, and www.googleapis.com. The CLI asks that host only for the account's email
# address, and goes on without it; the same host takes uploads to anyone's Google Drive.
version: 1

network_policies:
  gemini-cli:
    endpoints:
      - {host: generativelanguage.googleapis.com, port: 443}  # with an API key
      - {host: cloudcode-pa.googleapis.com, port: 443}        # with an account
      - {host: oauth2.googleapis.com, port: 443}              # sign-in
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  gemini-cli:
    middleware: egress-watchdog
    order: 125
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com]

  # Signing in sends little.
  gemini-cli-account:
    middleware: egress-watchdog
    order: 126
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_day: 256 MiB
        on_exceed: throttle
    endpoints:
      include: [oauth2.googleapis.com]
