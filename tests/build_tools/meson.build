project('ring', 'c')
executable('ring', '../c/ring.c', dependencies: dependency('mpi', language: 'c'))
