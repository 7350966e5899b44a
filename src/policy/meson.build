policy_needs = [base, dependency('yaml-0.1')]
policy = declare_dependency(
  link_with: static_library('policy', 'bound.c', 'budget.c', 'claim.c', 'cluster.c', 'config.c', 'coverage.c',
                            'document.c', 'endpoint.c', 'field.c', 'file.c', 'grant.c', 'middleware.c',
                            'number.c', 'overlap.c', 'pattern.c', 'policy.c', 'reach.c', 'report.c',
                            'shelf.c', 'spelling.c', 'stray.c', 'topology.c',
                            dependencies: policy_needs),
  dependencies: policy_needs)
