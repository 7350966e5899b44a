# The Python Package Index. Source of the hosts:
# https://github.com/pypa/pip/blob/main/src/pip/_internal/models/index.py
version: 1

network_policies:
  pypi:
    endpoints:
      - {host: pypi.org, port: 443}
      - {host: files.pythonhosted.org, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits.
  pypi:
    middleware: egress-watchdog
    order: 132
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [pypi.org, files.pythonhosted.org]
