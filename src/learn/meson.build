learn = declare_dependency(sources: files('capture.c', 'draft.c', 'replay.c', 'observed.c'),
                            dependencies: [control, judge, parse, dependency('libpcap')])
