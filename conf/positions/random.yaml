_target_: permlab.nn.RandomPositions
bound: 2048  # positions are drawn from 0 up to this number, and sorted
_limits_:
  bound: {whole: [2, 1000000]}
