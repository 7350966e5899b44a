wire = declare_dependency(link_with: static_library('wire', 'reply.c', 'packet.c', 'relay.c', 'stream.c',
                                                    dependencies: base),
                          dependencies: base)
