#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
#
# Runs in the guest at every boot, and gives it two blank machines and an internet, all namespaces.
#
#     box1 eth0 ── sb0  the guest                    198.51.100.53     dnsmasq
#     box2 eth0 ── sb1  wan0 198.51.100.1 ── eth0    198.51.100.80-81  nginx
#
# The internet has no route to the nodes' networks, so nothing works without NAT.
set -euo pipefail

nft list ruleset >/run/rules-before-network
mkdir -p /var/lib/world
cd /var/lib/world

# machine NAME PORT: its own /run, and its own lasting changes to /etc and /usr/local.
machine() {
	mkdir -p "$1"/{etc,local,etc-work,local-work}
	touch "/run/machines/$1.net" "/run/machines/$1.mnt"
	unshare --net="/run/machines/$1.net" --mount="/run/machines/$1.mnt" sh -ec "
		mount -t tmpfs tmpfs /run
		mount -t overlay -o lowerdir=$PWD/etc,upperdir=$1/etc,workdir=$1/etc-work overlay /etc
		mount -t overlay -o lowerdir=$PWD/local,upperdir=$1/local,workdir=$1/local-work overlay /usr/local
		ip link set lo up
		ip link add eth0 type veth peer name $2 netns 1"
}

if [[ ! -e cert.pem ]]; then
	cp -a /etc etc
	mkdir local
	openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=world \
		-addext subjectAltName=DNS:httpbin.org,DNS:unlisted.example.com -keyout key.pem -out cert.pem
	echo "nameserver 198.51.100.53" >/etc/resolv.conf
fi
mkdir /run/machines
mount --bind --make-private /run/machines /run/machines
machine internet wan0
machine box1 sb0
machine box2 sb1

ip -batch - <<END
address add 198.51.100.1/24 dev wan0
link set wan0 up
route add default via 198.51.100.53
END
on internet ip -batch - <<END
address add 198.51.100.53/24 dev eth0
address add 198.51.100.80/24 dev eth0
address add 198.51.100.81/24 dev eth0
link set eth0 up
END
on internet nft -f - <<END
table ip world {
	counter arrived { }
	counter with_payload { }
	counter to_port_9000 { }
	chain arriving {
		type filter hook prerouting priority 0
		tcp flags rst accept comment "the control node answers so when nginx gives up on an earlier test's client"
		ip protocol { tcp, udp } counter name arrived
		tcp flags psh counter name with_payload
		udp dport 9000 counter name to_port_9000
	}
}
END
on internet dnsmasq --no-resolv --no-hosts --local=/#/ --log-queries --log-facility="$PWD/queries.log" \
	--host-record=httpbin.org,198.51.100.80 --host-record=unlisted.example.com,198.51.100.81 --local-ttl=3600
cat >nginx.conf <<END
user root; pid /run/nginx.pid; worker_processes 1;
events { }
http {
	log_format sizes '\$remote_addr \$host \$uri \$request_length';
	server {
		listen 80; listen 443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
		access_log $PWD/access.log sizes; client_max_body_size 0;
		location / { return 200 "hello\n"; }
		location /post { proxy_pass http://unix:/run/post.sock; }
	}
	server { listen unix:/run/post.sock; access_log off; client_max_body_size 0; return 200 "received\n"; }
}
END
on internet nginx -c "$PWD/nginx.conf"

# The nodes have no systemd to do this.
for node in box1 box2; do
	[[ ! -e $node/local/sbin/egwd-node ]] || on "$node" /usr/local/sbin/egwd-node up
done
