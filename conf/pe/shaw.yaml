_target_: permlab.nn.Shaw
max_distance: 16
_limits_:
  max_distance: {whole: [1, 100000]}
