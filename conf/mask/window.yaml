_target_: permlab.nn.window_mask
radius: 2
_limits_:
  radius: {whole: [0, 8192]}
