_target_: permlab.nn.ClassToken
_extra_positions_: 1  # the class token takes a position, so a learned PE needs one more
