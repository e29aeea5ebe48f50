# @package _global_
defaults: [shared/answered, _self_]
task:
  _target_: permlab.data.Recall
  # A look-up takes two steps of attention, which the default model does not learn within max_steps.
  _width_: 64
  _norm_first_: true
  _lr_: 0.003
data:
  batch_size: 32
trainer:
  max_steps: 1500
