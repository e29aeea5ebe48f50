# @package _global_
task:
  _target_: permlab.data.MaxValue
  length: 10
  min_length: 1
  test_lengths: []
trainer:
  max_steps: 1500
optimizer:
  lr: 0.003
