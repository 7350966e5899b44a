# Package registries for Python, Node and Debian. Add it to a sandbox's own policy:
#   policy: [agent.yaml, packages.yaml]
version: 1

network_policies:
  pypi:
    endpoints:
      - {host: pypi.org, port: 443}
      - {host: files.pythonhosted.org, port: 443}
  npm:
    endpoints:
      - {host: registry.npmjs.org, port: 443}
  debian:
    endpoints:
      - {host: deb.debian.org, ports: [80, 443]}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits; it is not quarantined.
  packages:
    middleware: egress-watchdog
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        on_exceed: throttle
    endpoints:
      include: [pypi.org, files.pythonhosted.org, registry.npmjs.org, deb.debian.org]
