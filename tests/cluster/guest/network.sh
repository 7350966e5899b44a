#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
# Runs in a guest at every boot, in the place of a network manager and of flannel. cluster.py has the map.
set -euo pipefail

pods=198.51.100.128/25
if [[ $HOSTNAME == control ]]; then
	self=192.0.2.65 peer=192.0.2.66 outside=192.0.2.130 router=192.0.2.129 own=128 other=192
else
	self=192.0.2.66 peer=192.0.2.65 outside=192.0.2.194 router=192.0.2.65 own=192 other=128
fi

modprobe overlay
# At fixed addresses, QEMU translates a program once instead of at every start.
sysctl -q net.ipv4.ip_forward=1 kernel.randomize_va_space=0
ip -batch - <<END
address add $self/29 dev eth0
address add $outside/29 dev eth1
link set eth0 up
link set eth1 up
route add default via $router
link add flannel.1 address 02:00:00:00:00:${own:1} type vxlan id 1 local $self dev eth0 dstport 8472 nolearning
address add 198.51.100.$own/32 dev flannel.1
link set flannel.1 up
neighbour add 198.51.100.$other lladdr 02:00:00:00:00:${other:1} dev flannel.1 nud permanent
route add 198.51.100.$other/26 via 198.51.100.$other dev flannel.1 onlink
END
bridge fdb append "02:00:00:00:00:${other:1}" dev flannel.1 dst $peer

# The policy is what Docker and ufw set.
iptables-restore <<END
*filter
:FORWARD DROP
-A FORWARD -s $pods -j ACCEPT
-A FORWARD -d $pods -j ACCEPT
-A FORWARD -i eth0 -j ACCEPT
-A FORWARD -o eth0 -j ACCEPT
COMMIT
*nat
-A POSTROUTING -m mark --mark 0x4000/0x4000 -j RETURN
-A POSTROUTING -s $pods -d $pods -j RETURN
-A POSTROUTING -s $pods -j MASQUERADE --random-fully
-A POSTROUTING -d 198.51.100.$own/26 -j RETURN
-A POSTROUTING -d $pods -j MASQUERADE --random-fully
-A POSTROUTING -s 192.0.2.64/29 -o eth1 -j MASQUERADE
COMMIT
END

mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "mtu": 1450,
  "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "198.51.100.$own/26"}}]}
END
