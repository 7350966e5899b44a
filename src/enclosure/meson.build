enclosure = declare_dependency(sources: files('enclosure.c', 'invoker.c', 'names.c', 'sockets.c'), dependencies: [control, kernel])
