foreach name : ['history', 'ledger', 'bindings', 'lookups', 'exchanges']
  test('judge-' + name, executable('test-' + name, name + '.c', dependencies: [judge, cmocka]), suite: 'judge',
       timeout: 120)
endforeach
foreach name : ['decisions', 'grants', 'spending']
  test('judge-' + name,
       executable('test-' + name, name + '.c', 'model.c', 'model_config.c', 'model_kernel.c',
                  dependencies: [store, parse, cmocka],
                  link_args: '-Wl,--wrap=file_read,--wrap=store_put'),
       suite: 'judge', timeout: 120)
endforeach
test('judge-info', executable('test-info', 'info.c', dependencies: [core, cmocka]), suite: 'judge')
foreach name : ['archive', 'detectors', 'steps']
  test('judge-' + name, executable('test-' + name, name + '.c', dependencies: [store, cmocka]), suite: 'judge',
       timeout: 240)
endforeach
