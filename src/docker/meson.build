docker_needs = [control, dependency('libcurl', version: '>=7.84')]
docker = declare_dependency(
  link_with: static_library('docker', 'container.c', 'engine.c', 'follow.c', dependencies: docker_needs),
  dependencies: docker_needs)
