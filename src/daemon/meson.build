daemon_needs = [core]
daemon = declare_dependency(
  link_with: static_library('daemon', 'attachments.c', 'cluster_calls.c', 'cluster_layout.c', 'commands.c',
                            'confinement.c', 'docker.c', 'edits.c', 'exposition.c', 'inheritance.c', 'landlock.c',
                            'parser.c', 'reload.c', 'requests.c', 'run.c',
                            dependencies: daemon_needs),
  dependencies: daemon_needs)
