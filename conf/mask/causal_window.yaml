_target_: permlab.nn.causal_window_mask
radius: 8  # an element attends to this many earlier elements
_limits_:
  radius: {whole: [0, 8192]}
