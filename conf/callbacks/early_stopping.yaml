# Lightning's own early stopping, as an example of a callback. trainer.patience also restores the best weights.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/loss
  mode: min
  patience: 3
