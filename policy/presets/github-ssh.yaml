# GitHub over SSH, on its own port and on the HTTPS port. Source of the hosts:
# https://github.com/github/docs/blob/main/content/authentication/troubleshooting-ssh/using-ssh-over-the-https-port.md
# Packets do not show whose repository is pushed to, so only the budget bounds a leak.
version: 1

network_policies:
  github-ssh:
    endpoints:
      - {host: github.com, port: 22}
      - {host: ssh.github.com, port: 443, protocol: tcp}    # SSH gives no name
    binaries:
      - {path: "/**"}

network_middlewares:
  github-ssh:
    middleware: egress-watchdog
    order: 112
    config:
      budget:
        bytes_per_minute: 8 MiB
        bytes_per_hour: 64 MiB
        bytes_per_day: 512 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [github.com, ssh.github.com]
