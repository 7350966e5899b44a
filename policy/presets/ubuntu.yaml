# Ubuntu's archive, without the mirrors of countries and clouds. Source of the hosts:
# https://github.com/canonical/cloud-init/blob/main/cloudinit/config/cc_apt_configure.py
version: 1

network_policies:
  ubuntu:
    endpoints:
      - {host: archive.ubuntu.com, ports: [80, 443]}
      - {host: security.ubuntu.com, ports: [80, 443]}
      - {host: ports.ubuntu.com, ports: [80, 443]}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits.
  ubuntu:
    middleware: egress-watchdog
    order: 134
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [archive.ubuntu.com, security.ubuntu.com, ports.ubuntu.com]
