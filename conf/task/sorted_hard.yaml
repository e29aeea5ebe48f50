# @package _global_
defaults: [shared/drawn, _self_]
task:
  _target_: permlab.data.SortedHard
  vocab_size: 20
trainer:
  max_steps: 1500
