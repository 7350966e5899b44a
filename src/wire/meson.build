wire = declare_dependency(link_with: static_library('wire', 'forge.c', 'packet.c', 'stream.c', dependencies: base),
                          dependencies: base)
