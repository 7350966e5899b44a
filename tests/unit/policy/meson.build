foreach name : ['pattern', 'grant', 'reading', 'config', 'coverage']
  test('policy-' + name, executable('test-' + name, name + '.c', dependencies: [policy, cmocka]), suite: 'policy')
endforeach
