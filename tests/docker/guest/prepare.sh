#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
# Runs once in the guest. Like stock Ubuntu, it then has its resolver on loopback.
set -euo pipefail
[[ -e /mnt/tests/docker/guest/prepare.sh && -e /etc/systemd/system/agent.service ]]

ip -batch - <<END
address add 192.0.2.10/24 dev eth0
address add 2001:db8:1::10/64 dev eth0 nodad
link set eth0 up
route add default via 192.0.2.1
route add default via 2001:db8:1::1
END
mkdir -p /run/systemd/resolve
echo "nameserver 198.51.100.53" >/run/systemd/resolve/resolv.conf
echo "nameserver 127.0.0.53" >/etc/resolv.conf
dnsmasq --listen-address=127.0.0.53 --bind-interfaces --cache-size=0 --resolv-file=/run/systemd/resolve/resolv.conf

# Emulated, udev and systemd would take seconds over each container.
systemctl stop systemd-udevd-{control,kernel}.socket systemd-udevd.service
cat >/etc/docker/daemon.json <<END
{
  "bip": "198.51.100.161/28",
  "exec-opts": ["native.cgroupdriver=cgroupfs"],
  "experimental": true,
  "ip6tables": true
}
END

mkdir -p /root/image/{bin,www}
cp /bin/busybox /root/image/bin/
for name in sh sleep httpd wget nslookup nc head ip; do
	ln -s busybox "/root/image/bin/$name"
done
echo served >/root/image/www/index.html
tar -C /root/image -cf /root/image.tar .
docker import /root/image.tar box

# The guest has no mirror, so the libraries come as plain files.
cp -n /mnt/libraries/* /usr/lib/x86_64-linux-gnu/ || true
dpkg -i --force-depends /mnt/egwd.deb
cp -r /mnt/policies /etc/egwd/
