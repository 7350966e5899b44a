test('share-rounds',
     executable('test-share-rounds', 'rounds.c', dependencies: [share, cmocka],
                link_args: '-Wl,--wrap=etcd_transact,--wrap=etcd_connected_ms,--wrap=boot_clock_ms,--wrap=fail'),
     suite: 'share', timeout: 120)
