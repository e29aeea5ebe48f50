# @package _global_
# Three set models and five poolings, on clouds of 3-D points.
defaults:
  - override /task: shapes
hydra:
  sweeper:
    params:
      model: deepsets,transformer,set_transformer
      pool: mean,sum,max,deepsets,set_transformer
      seed: 0,1,2
