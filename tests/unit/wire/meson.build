foreach name : ['packet', 'reply', 'stream']
  test('wire-' + name, executable('test-' + name, name + '.c', dependencies: [wire, cmocka]), suite: 'wire')
endforeach
