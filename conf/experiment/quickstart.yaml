# @package _global_
# A first sweep: one task that needs order and one that does not, with and without a PE and a causal mask.
hydra:
  sweeper:
    params:
      task: sorted,sum_threshold
      pe: none,learned
      mask: none,causal
