cli_sources = files(
  'attach.c', 'bound.c', 'check.c', 'close.c', 'cluster.c', 'contain.c', 'doctor.c',
  'doctor_forward.c', 'doctor_rules.c', 'firewall.c', 'events.c',
  'exec.c', 'explain.c', 'grant.c', 'learn.c', 'log.c', 'main.c', 'middleware.c', 'reload.c', 'replay.c', 'report.c', 'run.c',
  'client.c', 'load.c', 'screen.c', 'show.c', 'status.c', 'teardown.c', 'top.c',
  'history.c', 'usage.c', 'top_pending.c', 'notices.c', 'route.c',
  'pools.c', 'share.c', 'docker.c')
