foreach name : ['fair_pool', 'message']
  test('middleware-' + name, executable('test-' + name, name + '.c', dependencies: [middleware_reading, cmocka]),
       suite: 'openshell')
endforeach
test('cluster-output', executable('test-cluster-output', 'output.c', dependencies: [cluster, cmocka]),
     suite: 'openshell')
