# An example /etc/egwd/egwd.yaml: one sandbox node on the link sb0, with two sandboxes behind it.
# Put in your own interface and addresses, then run `egwd check`. egwd.yaml(5) has every key.

# The DNS servers in the sandboxes' resolv.conf. Queries to any other are refused.
resolvers: [198.51.100.53]

# What each sandbox's hosts share if no other byte budget covers them. These are the default figures.
default_budget: {bytes_per_minute: 64 MiB, bytes_per_day: 8 GiB, on_exceed: throttle}

# A ceiling for each sandbox, on top of whatever its policy says. It would cover every host, and so replace
# the default budget. `egwd bound` shows what all the budgets add up to.
#budgets:
#  - {bytes_per_day: 16 GiB, scope: sandbox}

nodes:
  box1:
    interface: sb0
    addresses: [192.0.2.2]
    # The default, `cut`, disconnects the node when it opens a connection that it was not allowed.
    on_trip: finding

sandboxes:
  agent-1:
    node: box1
    addresses: [192.0.2.10, "2001:db8:1::10"]
    policy: httpbin.yaml                          # relative to this file
  agent-2:
    node: box1
    addresses: [192.0.2.11]
    policy: [coding-agent.yaml, packages.yaml]    # these add up
