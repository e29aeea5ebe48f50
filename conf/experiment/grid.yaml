# @package _global_
# Five PEs and three masks, on two tasks that need order and one that does not.
hydra:
  sweeper:
    params:
      task: sorted,sum_threshold,direction
      pe: none,sinusoidal,learned,rope,alibi
      mask: none,causal,window
      seed: 0,1,2
