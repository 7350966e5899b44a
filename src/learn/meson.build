learn = declare_dependency(sources: files('capture.c', 'draft.c', 'merge.c', 'observed.c', 'peak.c', 'replay.c', 'save.c'),
                            dependencies: [control, judge, parse, dependency('libpcap')])
