project('egwd', 'c', version: '0.1.0', license: 'GPL-2.0-or-later', meson_version: '>=1.0.0',
        default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'])

fs = import('fs')
cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DEGWD_VERSION="@0@"'.format(meson.project_version()),
                      cc.get_supported_arguments('-Wshadow', '-Wformat=2', '-Wvla', '-Wundef',
                                                 '-Wmissing-prototypes', '-Wstrict-prototypes',
                                                 '-Wwrite-strings', '-fstack-protector-strong',
                                                 '-fstack-clash-protection'),
                      language: 'c')
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

libexec = get_option('libexecdir') / 'egwd'
include = include_directories('src')
subdir('src/base')
subdir('src/wire')
subdir('src/parse')
subdir('src/policy')
subdir('src/judge')
subdir('src/kernel')
subdir('src/store')
subdir('src/control')
subdir('src/enforce')
subdir('src/core')
subdir('src/notify')
subdir('src/daemon')
subdir('src/openshell/cluster')
subdir('src/openshell/middleware')
subdir('src/share')
subdir('src/docker')
subdir('src/exec')
subdir('src/learn')
subdir('src/cli')
programs = []
foreach name, parts : {'daemon': [files('src/daemon/main.c'), daemon],
                       'parser': [[], parser_process],
                       'notify': [files('src/notify/main.c'), notify],
                       'middleware': [files('src/openshell/middleware/main.c'), middleware],
                       'share': [files('src/share/main.c'), share],
                       'docker': [files('src/docker/main.c'), docker],
                       'cluster': [files('src/openshell/cluster/main.c'), cluster]}
  programs += executable('egwd-' + name, parts[0], dependencies: parts[1], install: true, install_dir: libexec)
endforeach
# In a build folder the programs find the presets beside them.
run_command('ln', '-sfn', meson.project_source_root() / 'policy/presets', meson.project_build_root() / 'presets',
            check: true)
# With link_depends, `ninja egwd` builds every program.
egwd = executable('egwd', cli_sources, dependencies: [core, exec, learn], link_depends: programs,
                  install: true, install_dir: get_option('sbindir'))

subdir('tests/unit')
subdir('tests/fuzz')
subdir('tests/subverted')

subdir('man')
subdir('systemd')
subdir('completion')
install_data('deploy/prometheus/alerts.yml', install_dir: get_option('datadir') / 'egwd/prometheus')
install_data('nft/egwd.nft', 'nft/links.nft', 'nft/ports.nft', install_dir: get_option('datadir') / 'egwd')
install_subdir('policy', install_dir: get_option('datadir') / 'egwd')
install_subdir('deploy', install_dir: get_option('datadir') / 'egwd', exclude_directories: 'prometheus',
               exclude_files: ['package.sh', 'rehearse.sh'])
subdir('bench')
