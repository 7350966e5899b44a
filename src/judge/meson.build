judge = declare_dependency(
  link_with: static_library('judge', 'access.c', 'backlog.c', 'bindings.c', 'charges.c', 'containment.c',
                            'departures.c', 'dns.c', 'event.c', 'exchanges.c', 'facts.c',
                            'fleet.c', 'flow_queue.c',
                            'flows.c', 'history.c', 'judge.c', 'leases.c', 'ledger.c', 'meters.c', 'pace.c',
                            'recent.c', 'requests.c', 'standing.c', 'tally.c', 'tcp.c', 'world.c',
                            dependencies: [wire, policy]),
  dependencies: [wire, policy])
