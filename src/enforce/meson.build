enforce_needs = [judge, kernel]
enforce = declare_dependency(
  link_with: static_library('enforce', 'apply.c', 'endings.c', 'enforcer.c', 'lease_queue.c', 'links.c', 'lockout.c',
                            'new_pods.c', 'packets.c', 'plan.c', 'ports.c', 'published.c', 'quotas.c', 'read_ahead.c', 'resync.c',
                            'reviews.c', 'rules.c', 'tracking.c', 'transition.c', 'turns.c',
                            dependencies: enforce_needs),
  dependencies: enforce_needs)
