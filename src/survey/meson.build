survey = declare_dependency(sources: files('capture.c', 'draft.c', 'playback.c', 'survey.c'),
                            dependencies: [judge, parse, dependency('libpcap')])
