_target_: permlab.nn.full_mask
