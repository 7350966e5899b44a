survey = declare_dependency(sources: files('capture.c', 'draft.c', 'playback.c', 'survey.c'),
                            dependencies: [control, judge, parse, dependency('libpcap')])
