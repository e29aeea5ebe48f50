_target_: permlab.nn.DeepSetsPool
