_target_: permlab.training.WarmupDecay
patient: null  # true halves the rate when validation stalls; null means true if trainer.patience is set
