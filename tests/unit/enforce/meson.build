test('enforce-turns', executable('test-turns', 'turns.c', dependencies: [enforce, cmocka]), suite: 'enforce')
