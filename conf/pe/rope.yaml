_target_: permlab.nn.Rope
base: 10000
pairs: adjacent  # which columns are rotated together: adjacent, or halves
share: 1.0  # the share of each head's columns that is rotated
keep_frequencies: false  # with share below 1, true keeps only the highest of the usual frequencies (p-RoPE)
skip_every: null  # 4 leaves every fourth layer without rotation
stretch: null  # or linear, ntk, yarn: how to rescale for rows longer than max_positions
max_positions: null  # null means the task's longest row, or positions.bound
_limits_:
  base: {number: [1, 1.0e+12]}
  pairs: {one_of: [adjacent, halves]}
  share: {number: [0, 1]}
  keep_frequencies: {one_of: [true, false]}
  skip_every: {whole: [1, 256], one_of: [null]}
  stretch: {one_of: [null, linear, ntk, yarn], affects_training: false}
  max_positions: {whole: [1, 1000000], one_of: [null]}
