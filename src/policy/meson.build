policy_needs = [base, dependency('yaml-0.1')]
presets_from_libexec = run_command('realpath', '-ms', '--relative-to', get_option('prefix') / libexec,
                                   get_option('prefix') / get_option('datadir') / 'egwd/policy/presets',
                                   check: true).stdout().strip()
policy = declare_dependency(
  link_with: static_library('policy', 'bound.c', 'budget.c', 'uniqueness.c', 'cluster.c', 'config.c', 'coverage.c',
                            'deny.c', 'document.c', 'endpoint.c', 'field.c', 'file.c', 'middleware.c',
                            'names.c', 'number.c', 'overlap.c', 'pattern.c', 'policy.c', 'address_class.c', 'allow.c', 'report.c',
                            'policy_cache.c', 'proxies.c', 'spelling.c', 'stray.c', 'topology.c',
                            'pattern_index.c', 'docker.c', 'pool.c', 'pool_part.c',
                            c_args: '-DPRESETS_FROM_LIBEXEC="@0@"'.format(presets_from_libexec),
                            dependencies: policy_needs),
  dependencies: policy_needs)
