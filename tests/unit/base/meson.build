test('base-line', executable('test-line', 'line.c', dependencies: [base, cmocka]), suite: 'base')
test('base-escape', executable('test-escape', 'escape.c', dependencies: [base, cmocka]), suite: 'base')
