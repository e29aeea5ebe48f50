# @package _global_
task:
  _target_: permlab.data.Shapes
  length: 32
  min_length: null
  test_lengths: []
  noise: 0.05
trainer:
  max_steps: 1000
optimizer:
  lr: 0.004
