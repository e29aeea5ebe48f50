# @package _global_
defaults: [shared/drawn, _self_]
task:
  _target_: permlab.data.MaxValue
  min_length: 1
  _lr_: 0.003
trainer:
  max_steps: 1500
