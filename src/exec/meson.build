exec = declare_dependency(sources: files('network.c', 'sudo_user.c', 'names.c', 'sockets.c'), dependencies: [control, kernel])
