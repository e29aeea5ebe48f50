_target_: permlab.nn.Cope
_ignores_: [positions]
max_count: 16
_limits_:
  max_count: {whole: [1, 8192]}
