foreach name : ['pattern', 'allow', 'reading', 'config', 'coverage']
  test('policy-' + name, executable('test-' + name, name + '.c', dependencies: [policy, cmocka]), suite: 'policy')
endforeach
