# SPDX-License-Identifier: GPL-2.0-or-later
# As deploy/watchdog.sh writes it, but with this cluster's addresses, and a slower poll for a slow machine.
resolvers: [198.51.100.74, 198.51.100.53]
cluster:
  networks: [192.0.2.64/29]
  service_network: 198.51.100.64/26
  links: [eth0]
  poll: 10
  node: {policy: k3s-node.yaml}
