# @package _global_
# Shared by the tasks of Delétang et al. (2023). Here, a null min_length means the shortest row that the task allows.
defaults: [drawn, _self_]
task:
  length: 20
  _lr_: 0.003
trainer:
  max_steps: 1000
