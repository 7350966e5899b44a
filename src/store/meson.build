store_needs = [judge, dependency('sqlite3'), dependency('libsystemd')]
store = declare_dependency(
  link_with: static_library('store', 'rows.c', 'saver.c', 'schema.c', 'store.c', dependencies: store_needs),
  dependencies: store_needs)
