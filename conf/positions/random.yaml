_target_: permlab.nn.RandomPositions
bound: 2048
