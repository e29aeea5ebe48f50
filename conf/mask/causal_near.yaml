_target_: permlab.nn.causal_near_mask
_needs_: [positions]
radius: 2  # in the units of `positions`, such as time; null means no limit
_limits_:
  radius: {number: [0, 1.0e+12], one_of: [null]}
