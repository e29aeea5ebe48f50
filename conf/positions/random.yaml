_target_: permlab.nn.RandomPositions
bound: 2048
_limits_:
  bound: {whole: [2, 1000000]}
