exec = declare_dependency(sources: files('instance.c', 'loopback.c', 'names.c', 'network.c', 'proxy.c',
                                         'sockets.c', 'sudo_user.c'),
                          dependencies: [control, kernel])
