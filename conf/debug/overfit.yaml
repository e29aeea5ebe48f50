# @package _global_
# Trains on one batch over and over. A model that works takes its training loss to about zero.
trainer:
  overfit_batches: 1
  max_steps: 200
  patience: null
