# The npm registry, for npm, pnpm and Yarn. Sources of the hosts:
# https://docs.npmjs.com/cli/using-npm/registry
# https://github.com/yarnpkg/yarn/blob/master/src/constants.js
# The same hosts take `npm publish`, so only the budget bounds a leak.
version: 1

network_policies:
  npm:
    endpoints:
      - {host: registry.npmjs.org, port: 443}
      - {host: registry.yarnpkg.com, port: 443}
    binaries:
      - {path: "/**"}

network_middlewares:
  # Only what is sent counts, so downloads cost little. A large install waits.
  npm:
    middleware: egress-watchdog
    order: 131
    config:
      budget:
        bytes_per_minute: 4 MiB
        bytes_per_hour: 32 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: [registry.npmjs.org, registry.yarnpkg.com]
