_target_: permlab.training.WarmupConstant
