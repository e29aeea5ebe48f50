# @package _global_
defaults:
  - override /task: file
quick_learners: true  # those of `permlab ask` compete too, on the same test rows
twin: false  # true gives the model its rows in a standard order, which makes it blind
_own_twin_: {pe: none, mask: none, pool: mean}  # blind already, so trained once
hydra:
  sweeper:
    params:
      pe: none,learned,rope
      twin: false,true
      seed: 0,1,2
