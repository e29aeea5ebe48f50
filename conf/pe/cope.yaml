_target_: permlab.nn.Cope
_ignores_: [positions]
max_count: 16
