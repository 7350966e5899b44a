judge_needs = [wire, policy]
judge = declare_dependency(
  link_with: static_library('judge', 'access.c', 'activity.c', 'admission.c', 'aliases.c', 'backlog.c',
                            'baselines.c', 'bindings.c', 'charges.c', 'containment.c', 'departures.c',
                            'detectors.c', 'dns.c', 'dns_reply.c', 'dns_stream.c', 'dns_tcp.c', 'events.c',
                            'exchanges.c', 'facts.c', 'fleet.c', 'flow_queue.c', 'flows.c', 'grant_changes.c',
                            'grants.c', 'groups.c', 'history.c', 'host_stats.c', 'http_stream.c', 'info.c',
                            'judge.c', 'leases.c', 'ledger.c', 'lookups.c', 'membership.c', 'meter_lists.c',
                            'meters.c', 'neighbours.c', 'new_pods.c', 'overruns.c', 'pace.c', 'pending.c',
                            'pools.c', 'progress.c', 'proxied.c', 'proxy.c', 'recent.c', 'recovery.c',
                            'refusal.c', 'requests.c', 'resync.c', 'sharing.c', 'slots.c', 'state.c',
                            'tallies.c', 'tcp.c', 'throttles.c', 'unacked.c', 'usage.c',
                            dependencies: judge_needs),
  dependencies: judge_needs)
