_target_: permlab.nn.window_mask
radius: 2  # an element attends to this many elements on each side
_limits_:
  radius: {whole: [0, 8192]}
