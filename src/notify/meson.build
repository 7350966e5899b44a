notify = declare_dependency(sources: files('hook.c', 'metrics.c'), dependencies: [control, dependency('libmicrohttpd')])
