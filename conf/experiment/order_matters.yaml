# @package _global_
defaults:
  - override /task: file
hydra:
  sweeper:
    params:
      pe: none,learned,rope
      seed: 0,1,2
