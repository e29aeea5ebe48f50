_target_: permlab.nn.IndexPositions
