# @package _global_
# Do coupled positions generalise to longer rows? Trained on up to 10 digits or symbols, and tested on up to 500.
defaults:
  - override /pe: shaw
  - override /mask: causal_near
  - override /scheduler: cosine
task:
  answer: fed
  length: 10
  test_lengths: [20, 100, 500]
model:
  width: 64
  layers: 1
  feedforward: 256
mask:
  radius: ${oc.select:positions._radius_,null}  # no limit with positions=index, where it would hide the question
data:
  test_rows: 1000
  length_rows: 100
trainer:
  max_steps: 2500
optimizer:
  lr: 0.003
hydra:
  sweeper:
    params:
      task: addition,copy,reverse
      positions: index,coupled
      seed: 0,1,2
