judge_needs = [wire, policy]
judge = declare_dependency(
  link_with: static_library('judge', 'access.c', 'activity.c', 'baselines.c', 'detectors.c',
                            'admission.c', 'aliases.c', 'backlog.c', 'bindings.c', 'charges.c',
                            'containment.c', 'departures.c', 'dns.c', 'dns_reply.c', 'dns_stream.c', 'dns_tcp.c',
                            'lookups.c', 'meter_lists.c', 'tallies.c',
                            'events.c', 'exchanges.c', 'facts.c', 'fleet.c',
                            'flow_queue.c', 'flows.c', 'grant_changes.c', 'grants.c',
                            'history.c', 'judge.c', 'leases.c', 'ledger.c', 'membership.c',
                            'meters.c', 'new_pods.c', 'overruns.c', 'pace.c', 'progress.c', 'recent.c', 'refusal.c', 'requests.c',
                            'resync.c', 'slots.c', 'usage.c', 'host_stats.c', 'tcp.c',
                            'http_stream.c', 'proxied.c', 'proxy.c', 'unacked.c', 'pending.c', 'state.c', 'info.c', 'throttles.c',
                            'groups.c', 'neighbours.c', 'pools.c', 'sharing.c',
                            dependencies: judge_needs),
  dependencies: judge_needs)
