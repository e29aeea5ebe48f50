# @package _global_
# A small language model, trained on rows of 256 characters and tested on up to 4,096. Give it a text in task.path.
defaults:
  - override /scheduler: linear
  - override /task: text
  - override /mask: causal
task:
  length: 256
  test_lengths: [512, 1024, 2048, 4096]
model:
  width: 128
  layers: 2
  heads: 4
  feedforward: 512
data:
  batch_size: 8
  validation_rows: 24
trainer:
  max_steps: 1000
  eval_every: 200
optimizer:
  lr: 0.0045
  warmup: 0.1
hydra:
  sweeper:
    params:
      pe: none,sinusoidal,rope,rope_yarn,alibi,fox
