# SPDX-License-Identifier: GPL-2.0-or-later
# What k3s and OpenShell's chart would add: CoreDNS, and a gateway behind a NodePort. This one only echoes.
apiVersion: v1
kind: Namespace
metadata: {name: openshell}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        errors
        kubernetes cluster.local {
            kubeconfig /mnt/keys/admin.yaml admin
        }
        forward . 198.51.100.53
    }
---
apiVersion: v1
kind: Pod
metadata: {name: coredns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  nodeName: control
  dnsPolicy: Default
  volumes: [{name: project, hostPath: {path: /mnt}}, {name: settings, configMap: {name: coredns}}]
  containers:
    - name: coredns
      image: images.example.com/busybox:1
      command: [/mnt/bin/coredns, -conf, /etc/coredns/Corefile]
      volumeMounts: [{name: project, mountPath: /mnt, readOnly: true}, {name: settings, mountPath: /etc/coredns}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: 198.51.100.74
  selector: {k8s-app: kube-dns}
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: openshell, namespace: openshell}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: openshell}}
  template:
    metadata: {labels: {app.kubernetes.io/name: openshell}}
    spec:
      nodeName: control
      terminationGracePeriodSeconds: 0
      containers:
        - name: gateway
          image: images.example.com/busybox:1
          command: [sh, -c, "trap exit TERM; nc -ll -p 8080 -e cat & wait"]
---
apiVersion: v1
kind: Service
metadata: {name: openshell, namespace: openshell}
spec:
  type: NodePort
  clusterIP: 198.51.100.75
  selector: {app.kubernetes.io/name: openshell}
  ports: [{port: 8080, nodePort: 30080}]
