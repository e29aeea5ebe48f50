# @package _global_
defaults:
  - override /mask: causal
reciprocal_rank: true  # as Kazemnejad et al. (2023) report it
task:
  answer: fed
  test_lengths: [12, 15, 20]
data:
  test_rows: 1000
  length_rows: 500
hydra:
  sweeper:
    params:
      task: copy,reverse,sort,recall
      pe: none,sinusoidal,rope,alibi,t5
      seed: 0,1
