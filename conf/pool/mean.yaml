_target_: permlab.nn.mean_pool
