daemon_needs = [judge, kernel, notify_protocol, dependency('libsystemd'), dependency('sqlite3')]
daemon = declare_dependency(
  link_with: static_library('daemon', 'adoption.c', 'attachments.c', 'calls.c', 'cluster_calls.c',
                            'cluster_layout.c', 'confinement.c', 'control.c', 'daemon.c', 'enact.c', 'evidence.c',
                            'exposition.c', 'lease_queue.c', 'links.c', 'lockout.c', 'logbook.c',
                            'new_pods.c', 'notifier.c', 'output.c', 'packets.c', 'parser.c', 'quotas.c', 'reload.c',
                            'request_call.c', 'rows.c', 'rules.c', 'run.c', 'schema.c', 'sources.c',
                            'standin.c', 'state.c', 'status.c', 'store.c', 'tracking.c',
                            dependencies: daemon_needs),
  dependencies: daemon_needs)
