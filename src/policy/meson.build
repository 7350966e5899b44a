policy_needs = [base, dependency('yaml-0.1')]
policy = declare_dependency(
  link_with: static_library('policy', 'bound.c', 'budget.c', 'uniqueness.c', 'cluster.c', 'config.c', 'coverage.c',
                            'deny.c', 'document.c', 'endpoint.c', 'field.c', 'file.c', 'middleware.c',
                            'number.c', 'overlap.c', 'pattern.c', 'policy.c', 'address_class.c', 'allow.c', 'report.c',
                            'policy_cache.c', 'spelling.c', 'stray.c', 'topology.c',
                            dependencies: policy_needs),
  dependencies: policy_needs)
