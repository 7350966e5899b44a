parse_needs = [base, dependency('ldns'), dependency('libnghttp2')]
parse = declare_dependency(
  link_with: static_library('parse', 'dns.c', 'dns_answer.c', 'first_payload.c', 'http.c', 'tls.c',
                            'http_part.c', 'http2.c', 'parse.c', dependencies: parse_needs),
  dependencies: parse_needs)
parser_process = declare_dependency(sources: files('main.c'),
                                    dependencies: [parse, dependency('libseccomp')])
