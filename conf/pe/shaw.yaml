_target_: permlab.nn.Shaw
max_distance: 16
