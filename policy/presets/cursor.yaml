# Cursor's agent and its CLI. Source of the hosts:
# https://cursor.com/docs/enterprise/network-configuration
# Left out: the editor's Tab completions, its extensions, and the administrator's portal.
version: 1

network_policies:
  cursor:
    endpoints:
      - {host: api2.cursor.sh, port: 443}
      - {host: api5.cursor.sh, port: 443}
      - {host: agent.api5.cursor.sh, port: 443}
      - {host: agentn.api5.cursor.sh, port: 443}
      - {host: agent.us.api5.cursor.sh, port: 443}
      - {host: agentn.us.api5.cursor.sh, port: 443}
      - {host: agent.global.api5.cursor.sh, port: 443}
      - {host: agentn.global.api5.cursor.sh, port: 443}
      - {host: repo42.cursor.sh, port: 443}               # indexing
      - {host: authenticate.cursor.sh, port: 443}         # sign-in
      - {host: authenticator.cursor.sh, port: 443}        # sign-in
      - {host: authentication.cursor.sh, port: 443}       # sign-in
      - {host: prod.authentication.cursor.sh, port: 443}  # sign-in
      - {host: downloads.cursor.com, port: 443}           # updates
    binaries:
      - {path: "/**"}

network_middlewares:
  # Every request carries the whole conversation, so this is generous, and only slows the agent.
  cursor:
    middleware: egress-watchdog
    order: 129
    config:
      budget:
        bytes_per_minute: 32 MiB
        bytes_per_day: 10 GiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include:
        - api2.cursor.sh
        - api5.cursor.sh
        - agent.api5.cursor.sh
        - agentn.api5.cursor.sh
        - agent.us.api5.cursor.sh
        - agentn.us.api5.cursor.sh
        - agent.global.api5.cursor.sh
        - agentn.global.api5.cursor.sh
        - repo42.cursor.sh

  # Signing in and downloading send little.
  cursor-account:
    middleware: egress-watchdog
    order: 130
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include:
        - authenticate.cursor.sh
        - authenticator.cursor.sh
        - authentication.cursor.sh
        - prod.authentication.cursor.sh
        - downloads.cursor.com
