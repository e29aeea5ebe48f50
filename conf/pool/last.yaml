_target_: permlab.nn.last_pool
