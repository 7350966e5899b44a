core_needs = [enforce, store, control]
core = declare_dependency(
  link_with: static_library('core', 'additions.c', 'containment.c', 'core.c', 'evidence.c', 'grants.c', 'offline.c', 'pages.c', 'policy_files.c', 'sources.c',
                            'grant_status.c', 'recorder.c', 'status.c', 'info_page.c',
                            'closing.c', 'containers.c', 'pool_status.c', 'pools.c', dependencies: core_needs),
  dependencies: core_needs)
