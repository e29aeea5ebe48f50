# @package _global_
# Which pooling lets a set model find the largest number in a set?
defaults:
  - override /task: max_value
model:
  width: 64
data:
  batch_size: 128
trainer:
  max_steps: 6000
optimizer:
  lr: 0.001
hydra:
  sweeper:
    params:
      model: deepsets,set_transformer
      pool: mean,sum,max
      seed: 0,1,2
