_target_: permlab.nn.Convolution
_ignores_: [positions]
kernel: 7
groups: 4
causal: false  # true uses only the current and earlier elements
_limits_:
  kernel: {whole: [2, 1024]}
  groups: {whole: [1, 8192]}
  causal: {one_of: [true, false]}
