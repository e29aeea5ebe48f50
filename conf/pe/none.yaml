_target_: permlab.nn.PositionalEncoding
_ignores_: [positions]
