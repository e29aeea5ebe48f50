# @package _global_
# Which PE generalises to longer rows? After Kazemnejad et al. (2023), at a small size.
defaults:
  - override /mask: causal
reciprocal_rank: true  # also rank the PEs by their mean reciprocal rank, as the paper does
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
