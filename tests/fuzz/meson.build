fuzzers = {
  'packet': wire,
  'stream': wire,
  'first_payload': parse,
  'http_stream': [judge, parse],
  'dns_query': parse,
  'dns_answer': parse,
  'judge': declare_dependency(dependencies: [judge, parse], link_args: '-Wl,--wrap=file_read'),
  'policy': policy,
  'grpc_message': middleware_reading,
  'token': middleware_reading,
  'config': declare_dependency(dependencies: policy, link_args: '-Wl,--wrap=file_read'),
}

# Without the option the targets are still compiled, so that they keep up with the code and get linted.
foreach name, needs : fuzzers
  if get_option('fuzz')
    executable('fuzz-' + name, name + '.c', dependencies: needs, link_args: '-fsanitize=fuzzer')
  else
    static_library('fuzz-' + name, name + '.c', dependencies: needs)
  endif
endforeach
