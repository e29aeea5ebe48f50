# @package _global_
defaults:
  - override /task: shapes
hydra:
  sweeper:
    params:
      model: deepsets,transformer,set_transformer
      pool: mean,sum,max,deepsets,set_transformer
      seed: 0,1,2
