_target_: permlab.nn.sum_pool
