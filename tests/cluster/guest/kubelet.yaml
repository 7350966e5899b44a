# SPDX-License-Identifier: GPL-2.0-or-later
# For an emulated machine: patient, and with little to do when idle.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDNS: [198.51.100.74]
clusterDomain: cluster.local
tlsCertFile: /mnt/keys/server.crt
tlsPrivateKeyFile: /mnt/keys/server.key
authentication: {webhook: {enabled: false}, x509: {clientCAFile: /mnt/keys/ca.crt}}
authorization: {mode: AlwaysAllow}
runtimeRequestTimeout: 10m
nodeLeaseDurationSeconds: 120
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
volumeStatsAggPeriod: 10m
