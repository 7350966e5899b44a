base_needs = [dependency('libsodium'), dependency('jansson'), dependency('threads')]
base = declare_dependency(
  link_with: static_library('base', 'address.c', 'child.c', 'escape.c', 'hash.c', 'json.c', 'line.c', 'reason.c',
                            'spool.c', 'thread.c', 'util.c', include_directories: include, dependencies: base_needs),
  include_directories: include, dependencies: base_needs)
