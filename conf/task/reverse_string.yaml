# @package _global_
# Reversing, as defined by Delétang et al. (2023).
defaults: [shared/formal, _self_]
task:
  _target_: permlab.data.Reverse
  _ignores_: [pool]
  min_length: 1
  vocab_size: 2
