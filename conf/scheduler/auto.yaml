_target_: permlab.training.WarmupDecay
patient: null  # true with trainer.patience
