_target_: permlab.nn.Learned
max_positions: null  # the size of the table; null means the task's longest row, or positions.bound
_limits_:
  max_positions: {whole: [1, 1000000], one_of: [null]}
