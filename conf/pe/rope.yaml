_target_: permlab.nn.Rope
base: 10000
pairs: adjacent  # or halves
_limits_:
  base: {number: [1, 1.0e+12]}
  pairs: {one_of: [adjacent, halves]}
