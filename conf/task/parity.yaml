# @package _global_
task:
  _target_: permlab.data.Parity
  length: 32
  min_length: null
  test_lengths: []
  vocab_size: 2
trainer:
  max_steps: 600
