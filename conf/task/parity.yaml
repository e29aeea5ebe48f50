# @package _global_
defaults: [shared/drawn, _self_]
task:
  _target_: permlab.data.Parity
  length: 32
  vocab_size: 2
trainer:
  max_steps: 600
