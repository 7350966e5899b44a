wire = declare_dependency(link_with: static_library('wire', 'reply.c', 'packet.c', 'stream.c', dependencies: base),
                          dependencies: base)
