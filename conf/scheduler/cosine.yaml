_target_: permlab.training.WarmupCosine
