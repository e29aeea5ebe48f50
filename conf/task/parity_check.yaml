# @package _global_
# Parity as defined by Delétang et al. (2023), on rows of all lengths.
defaults: [shared/formal, _self_]
task:
  _target_: permlab.data.Parity
  min_length: 1
  vocab_size: 2
