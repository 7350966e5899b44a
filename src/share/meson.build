etcd_api = custom_target('etcd', input: 'etcd.proto', output: ['etcd.pb-c.c', 'etcd.pb-c.h'],
                         command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@',
                                   '--c_out=@OUTDIR@', '@INPUT@'])
# As a system header, the generated one is not linted.
share_needs = [control, dependency('libcurl', version: '>=7.84'), dependency('libprotobuf-c'),
               declare_dependency(sources: etcd_api[1],
                                  include_directories: include_directories('.', is_system: true))]
share = declare_dependency(
  link_with: static_library('share', etcd_api[0], 'demand.c', 'etcd.c', 'peers.c', 'record.c', 'round.c',
                            dependencies: share_needs),
  dependencies: share_needs)
