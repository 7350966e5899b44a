base_needs = [dependency('libsodium'), dependency('jansson'), dependency('libcap'), dependency('threads')]
sbindir = get_option('prefix') / get_option('sbindir')
libexec_from_sbindir = run_command('realpath', '-ms', '--relative-to', sbindir, get_option('prefix') / libexec,
                                   check: true).stdout().strip()
base = declare_dependency(
  link_with: static_library('base', 'address.c', 'child.c', 'escape.c', 'hash.c', 'json.c', 'line.c', 'name.c',
                            'privilege.c', 'program.c', 'reason.c', 'spool.c', 'thread.c', 'util.c',
                            c_args: ['-DSBINDIR="@0@"'.format(sbindir),
                                     '-DLIBEXEC_FROM_SBINDIR="@0@"'.format(libexec_from_sbindir)],
                            include_directories: include, dependencies: base_needs),
  include_directories: include, dependencies: base_needs)
