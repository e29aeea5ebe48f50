# @package _global_
hydra:
  sweeper:
    params:
      task: sorted,sum_threshold
      pe: none,learned
      mask: none,causal
