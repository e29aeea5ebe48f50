# @package _global_
# Prints where the training time goes.
trainer:
  profiler: simple  # or advanced, pytorch
  max_steps: 100
