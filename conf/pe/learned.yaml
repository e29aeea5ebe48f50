_target_: permlab.nn.Learned
max_positions: null  # the task's longest row, or positions.bound
