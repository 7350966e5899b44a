kernel_needs = [base, dependency('libmnl'), dependency('libnftnl'), dependency('libnetfilter_queue'),
                dependency('libnetfilter_conntrack')]
# The compiler does not report what the assembler includes, so the hash makes a changed ruleset rebuild.
ruleset = meson.project_source_root() / 'nft/egwd.nft'
links_ruleset = meson.project_source_root() / 'nft/links.nft'
ports_ruleset = meson.project_source_root() / 'nft/ports.nft'
fs.read(ruleset)
fs.read(links_ruleset)
fs.read(ports_ruleset)
kernel = declare_dependency(
  link_with: static_library('kernel', 'conntrack.c', 'copies.c', 'devices.c', 'elements.c', 'expression.c', 'guard.c',
                            'inject.c', 'machine.c', 'netlink.c', 'nft.c', 'queue.c', 'release.c', 'renewal.c', 'ruleset.c',
                            c_args: ['-DRULESET_PATH="@0@"'.format(ruleset),
                                     '-DLINKS_RULESET_PATH="@0@"'.format(links_ruleset),
                                     '-DPORTS_RULESET_PATH="@0@"'.format(ports_ruleset),
                                     '-DRULESET_HASH=' + fs.hash(ruleset, 'sha1') + fs.hash(links_ruleset, 'sha1') +
                                     fs.hash(ports_ruleset, 'sha1')],
                            dependencies: kernel_needs),
  dependencies: kernel_needs)
