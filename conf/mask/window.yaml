_target_: permlab.nn.window_mask
radius: 2
