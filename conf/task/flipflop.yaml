# @package _global_
# The rows contain their own answers, so this task needs mask=causal.
defaults: [shared/drawn, _self_]
task:
  _target_: permlab.data.FlipFlop
  _ignores_: [pool]
  _lr_: 0.003
  length: 32  # the number of pairs of an instruction and a bit
  ignore: 0.8  # the probability that an instruction is "ignore"
  test_ignore: null  # that probability in the test rows, such as 0.98 or 0.1; null means the same
  _limits_:
    ignore: {number: [0, 1]}
    test_ignore: {number: [0, 1], one_of: [null], affects_training: false}
data:
  batch_size: 32
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
