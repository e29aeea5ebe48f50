# @package _global_
# Which PEs and masks still find one swapped pair in rows that are longer than those of training?
defaults:
  - override /task: sorted_hard
  - override /pool: max
task:
  test_lengths: [20, 40, 100]
hydra:
  sweeper:
    params:
      pe: none,sinusoidal,learned,rope,alibi,alibi_directed,t5,shaw,kerple,fire,cope
      mask: none,causal,window
      seed: 0,1,2
