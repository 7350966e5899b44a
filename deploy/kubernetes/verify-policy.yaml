# The policy of the sandbox that deploy/verify.sh creates. OpenShell needs the file system and the binary.
version: 1
filesystem_policy:
  include_workdir: true
  read_only: [/usr, /lib, /etc, /proc, /dev/urandom]
  read_write: [/tmp, /dev/null]
process: {run_as_user: sandbox, run_as_group: sandbox}
network_policies:
  httpbin:
    binaries: [{path: /usr/bin/curl}]
    endpoints: [{host: httpbin.org, port: 443, protocol: rest, access: read-write}]
network_middlewares:
  egress-watchdog:
    middleware: egress-watchdog
    endpoints: {include: [httpbin.org]}
    config: {budget: {bytes_per_minute: 1048576, bytes_per_day: 256MiB}}
