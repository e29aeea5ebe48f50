# @package _global_
defaults: [shared/drawn, _self_]
task:
  _target_: permlab.data.Shapes
  length: 32
  noise: 0.05
  _lr_: 0.004
  _limits_:
    noise: {number: [0, 0.1]}
trainer:
  max_steps: 1000
