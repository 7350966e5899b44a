foreach name : ['pattern', 'allow', 'reading', 'config', 'coverage', 'deny']
  test('policy-' + name, executable('test-' + name, name + '.c', dependencies: [policy, cmocka]), suite: 'policy')
endforeach
