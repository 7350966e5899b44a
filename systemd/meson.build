# systemd looks in lib/ on every architecture, whatever libdir is.
unit_values = {'sbindir': get_option('prefix') / get_option('sbindir'),
               'libexec': get_option('prefix') / libexec,
               'confinement': '\n' + fs.read('confinement.conf').strip(),
               'mounts': fs.read('mounts.conf').strip()}
foreach unit : ['egwd.service', 'egwd-close.service', 'egwd-reclose.service', 'egwd-middleware.service',
                'egwd-cluster.service', 'egwd-share.service', 'egwd-docker.service', 'egwd-notify@.service']
  configure_file(input: unit + '.in', output: unit, configuration: unit_values,
                 install_dir: 'lib/systemd/system')
endforeach
install_data('egwd-guard.socket', 'egwd-notify.socket', 'egwd-podman.socket', 'egwd-podman.service',
             install_dir: 'lib/systemd/system')
install_data('egwd.sysusers', rename: 'egwd.conf', install_dir: 'lib/sysusers.d')
