store_needs = [judge, dependency('sqlite3'), dependency('libsystemd')]
store = declare_dependency(
  link_with: static_library('store', 'archive.c', 'archive_events.c', 'archive_file.c', 'archive_trim.c',
                            'archive_usage.c', 'batch.c', 'proxied_row.c', 'rows.c', 'saver.c', 'schema.c', 'state_file.c',
                            'store.c', dependencies: store_needs),
  dependencies: store_needs)
