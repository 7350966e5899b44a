cluster_needs = [control, dependency('libcurl')]
cluster = declare_dependency(
  link_with: static_library('cluster', 'api.c', 'audit.c', 'background.c', 'cluster.c', 'digest.c',
                            'follow.c', 'gateway.c', 'output.c', 'plan.c', 'probe.c', 'reconcile.c', 'steps.c',
                            'tail.c', 'watch.c', dependencies: cluster_needs),
  dependencies: cluster_needs)
