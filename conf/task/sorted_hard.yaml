# @package _global_
task:
  _target_: permlab.data.SortedHard
  length: 10
  min_length: null
  test_lengths: []
  vocab_size: 20
trainer:
  max_steps: 1500
