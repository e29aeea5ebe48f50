# @package _global_
# A character-level language model of the size that nanoGPT suggests for a CPU. Give it a text in task.path.
defaults:
  - override /scheduler: linear
  - override /task: text
  - override /mask: causal
task:
  test_lengths: [256]
model:
  width: 128
  layers: 4
  heads: 4
  feedforward: 512
data:
  batch_size: 12
  validation_rows: 48
  length_rows: 100
trainer:
  max_steps: 2000
  eval_every: 200
  threads: 2
optimizer:
  lr: 0.0045
  warmup: 0.1
hydra:
  sweeper:
    params:
      pe: none,learned,rope,alibi
