_target_: permlab.nn.max_pool
