control_needs = [policy, dependency('libsystemd')]
control = declare_dependency(
  link_with: static_library('control', 'call.c', 'client.c', 'event.c', 'event_log.c', 'event_ring.c', 'notifier.c',
                            'notifier_protocol.c', 'server.c',
                            'pool_json.c', dependencies: control_needs),
  dependencies: control_needs)
