notify_protocol = declare_dependency(link_with: static_library('notify-protocol', 'protocol.c', dependencies: base),
                                     dependencies: base)
notify = declare_dependency(sources: files('hook.c', 'metrics.c'),
                            dependencies: [notify_protocol, dependency('libmicrohttpd')])
