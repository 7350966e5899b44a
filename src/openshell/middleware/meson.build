contract = custom_target('contract', input: 'contract.proto', output: ['contract.pb-c.c', 'contract.pb-c.h'],
                         command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@',
                                   '--c_out=@OUTDIR@', '@INPUT@'])
# As a system header, the generated one is not linted.
middleware_reading_needs = [policy, dependency('libprotobuf-c'),
                            declare_dependency(sources: contract[1],
                                               include_directories: include_directories('.', is_system: true))]
middleware_reading = declare_dependency(
  link_with: static_library('middleware-reading', contract[0], 'fair_pool.c', 'message.c', 'settings.c', 'token.c',
                            dependencies: middleware_reading_needs),
  dependencies: middleware_reading_needs)

middleware_needs = [middleware_reading, dependency('libsystemd'), dependency('libnghttp2'),
                    dependency('openssl', version: '>=3')]
middleware = declare_dependency(
  link_with: static_library('middleware', 'rpc.c', 'client.c', 'server.c', 'service.c', 'setup.c',
                            'uplink.c', dependencies: middleware_needs),
  dependencies: middleware_needs)
