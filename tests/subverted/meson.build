executable('egwd-parser', 'parser.c', dependencies: parser_process, link_args: '-Wl,--wrap=parse_facts')
