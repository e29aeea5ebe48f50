# @package _global_
hydra:
  sweeper:
    params:
      task: sorted,sum_threshold,direction
      pe: none,sinusoidal,learned,rope,alibi
      mask: none,causal,window
      seed: 0,1,2
