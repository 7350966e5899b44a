foreach name : ['first_payload', 'http_part', 'dns_query', 'dns_answer']
  test('parse-' + name, executable('test-' + name, name + '.c', dependencies: [parse, cmocka]), suite: 'parse')
endforeach

test('parse-captures',
     executable('test-captures', 'captures.c',
                dependencies: [parse, wire, cmocka, dependency('libpcap', required: false, disabler: true)]),
     workdir: meson.project_source_root(), suite: 'parse')
