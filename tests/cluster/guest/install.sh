#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
#
# install.sh control|box1: runs once in a guest, and makes it that node of a cluster in k3s's place. The
# control node also gets egwd's package and the stand-ins for OpenShell's gateway.
set -euo pipefail
[[ -e /mnt/tests/cluster/guest/install.sh && -e /etc/systemd/system/agent.service ]]

node=$1 here=/mnt/tests/cluster/guest keys=/mnt/keys bin=/mnt/bin units=()
# shellcheck source=deploy/kubernetes/versions.sh
. /mnt/deploy/kubernetes/versions.sh

# service NAME COMMAND...: the API server gives up if it starts too slowly, so its clients wait for it.
service() {
	local wait="/usr/bin/curl -sf --retry 200 --retry-delay 4 --retry-all-errors --cacert $keys/ca.crt"
	wait+=" https://192.0.2.65:6443/readyz"
	[[ $1 != etcd && $1 != kube-apiserver ]] || wait=''
	units+=("$1")
	cat >"/etc/systemd/system/$1.service" <<-END
		[Unit]
		After=agent.service cluster-network.service
		StartLimitIntervalSec=0
		[Service]
		ExecStartPre=$wait
		ExecStart=${*:2}
		TimeoutStartSec=15min
		Environment=GOGC=400
		Restart=always
		RestartSec=3
		TimeoutStopSec=5
		[Install]
		WantedBy=multi-user.target
	END
}

install_network() {
	install $here/network.sh /usr/local/bin/cluster-network
	sed s/world/cluster-network/ /mnt/tests/vm/guest/world.service >/etc/systemd/system/cluster-network.service
	systemctl enable --quiet --now cluster-network
}

# The only image is busybox, under each name that is asked for. A pod that needs more mounts the node's /usr.
install_image() {
	mkdir -p /root/image/layer/{busybox,usr,tmp,etc} /etc/containerd
	cd /root/image
	cp /usr/bin/busybox layer/busybox/ 2>/dev/null || cp /bin/busybox layer/busybox/
	ln -s usr/{bin,lib,lib64} layer/
	for name in sh sleep nc chroot cat true nslookup seq; do ln -s busybox "layer/busybox/$name"; done
	tar -cf layer.tar -C layer .
	cat >config.json <<-END
		{"architecture": "amd64", "os": "linux",
		 "config": {"Env": ["PATH=/usr/bin:/busybox"], "Cmd": ["sh", "-c", "trap exit TERM; sleep inf & wait"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c -64)"]}}
	END
	cat >manifest.json <<-END
		[{"Config": "config.json", "Layers": ["layer.tar"],
		  "RepoTags": ["images.example.com/busybox:1", "$workload_image"]}]
	END
	cat >/etc/containerd/config.toml <<-END
		version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "images.example.com/busybox:1"
		disable_apparmor = true
		stats_collect_period = 600
		cni.bin_dir = "/usr/lib/cni"
	END
	systemctl enable --quiet --now containerd
	tar -c manifest.json config.json layer.tar | ctr --timeout 10m -n k8s.io images import -
}

install_node() {
	local options
	if [[ $node == control ]]; then
		options=(--node-ip=192.0.2.65 --node-labels=openshell.io/role=control)
	else
		options=(--node-ip=192.0.2.66 --node-labels=openshell.io/role=sandboxes
			--register-with-taints=openshell.io/sandboxes-only=true:NoSchedule)
	fi
	# Where k3s keeps them, and deploy/verify.sh looks.
	install -D "$keys/$node.crt" /var/lib/rancher/k3s/agent/client-kubelet.crt
	install -D "$keys/$node.key" /var/lib/rancher/k3s/agent/client-kubelet.key
	service kubelet $bin/kubelet --config=$here/kubelet.yaml "--kubeconfig=$keys/$node.yaml" \
		--housekeeping-interval=10m "${options[@]}"
	service kube-proxy $bin/kube-proxy --kubeconfig=$keys/kube-proxy.yaml --cluster-cidr=198.51.100.128/25 \
		--iptables-sync-period=10m --conntrack-max-per-core=0
}

install_egwd() {
	# The guest has no mirror, so the libraries come as plain files.
	cp -n /mnt/libraries/* /usr/lib/x86_64-linux-gnu/ || true
	dpkg -i --force-depends /mnt/egwd.deb
	printf 'CONTROL_IP=192.0.2.65\nLINK=dedicated\nRESOLVER=198.51.100.53\n' >/etc/egwd/kubernetes
	cp $here/egwd.yaml /etc/egwd/
	install -d -m 750 -g egwd-cluster /var/log/egwd-audit
	install -m 640 -g egwd-cluster /dev/null /var/log/egwd-audit/audit.log
}

install_control_plane() {
	install -D $keys/admin.yaml /etc/rancher/k3s/k3s.yaml
	ln -s $bin/kubectl /usr/local/bin/
	service etcd etcd --data-dir=/var/lib/etcd/cluster --heartbeat-interval=1000 --election-timeout=5000
	service kube-apiserver $bin/kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
		--advertise-address=192.0.2.65 --service-cluster-ip-range=198.51.100.64/26 \
		--client-ca-file=$keys/ca.crt --tls-cert-file=$keys/server.crt --tls-private-key-file=$keys/server.key \
		--kubelet-client-certificate=$keys/admin.crt --kubelet-client-key=$keys/admin.key \
		--kubelet-preferred-address-types=InternalIP --kubelet-timeout=2m --request-timeout=5m \
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
		--disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
		--service-account-issuer=https://kubernetes.example.com \
		--service-account-key-file=$keys/server.crt --service-account-signing-key-file=$keys/server.key \
		--audit-policy-file=/mnt/deploy/kubernetes/audit-policy.yaml \
		--audit-log-path=/var/log/egwd-audit/audit.log --enable-priority-and-fairness=false \
		--etcd-healthcheck-timeout=1m --etcd-readycheck-timeout=1m
	# Nothing schedules, and nothing evicts the pods of a node that is merely slow.
	service kube-controller-manager $bin/kube-controller-manager --kubeconfig=$keys/admin.yaml \
		--leader-elect=false --secure-port=0 --controllers=endpointslice,serviceaccount-token,statefulset \
		--service-account-private-key-file=$keys/server.key --root-ca-file=$keys/ca.crt
}

install_gateway() {
	install $here/openshell.sh /usr/local/bin/openshell
	ln -s /usr/bin/true /usr/local/bin/helm
	install -D -m 644 /dev/stdin /etc/systemd/system/egwd-cluster.service.d/stand-in.conf <<-END
		[Service]
		ReadWritePaths=/var/lib/gateway
	END
	service gateway /usr/bin/python3 -B $here/driver.py run
}

echo "$node" >/etc/hostname
hostname "$node"
echo "127.0.0.1 localhost $node" >/etc/hosts
echo "nameserver 198.51.100.53" >/etc/resolv.conf
install_network
install_image
install_node
if [[ $node == control ]]; then
	install_egwd
	install_control_plane
	install_gateway
else
	modprobe br_netfilter
fi
systemctl enable --quiet --now --no-block "${units[@]}"
