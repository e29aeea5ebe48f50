_target_: permlab.nn.ClassToken
_extra_positions_: 1  # a learned table needs a row for the token
