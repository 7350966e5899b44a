judge = declare_dependency(
  link_with: static_library('judge', 'access.c', 'bindings.c', 'containment.c', 'departures.c', 'dns.c', 'event.c',
                            'exchanges.c', 'fleet.c', 'flows.c', 'history.c', 'judge.c', 'ledger.c', 'meters.c',
                            'recent.c', 'requests.c', 'tally.c', 'tcp.c', 'world.c', dependencies: [wire, policy]),
  dependencies: [wire, policy])
