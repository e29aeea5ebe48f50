# @package _global_
# Does order matter in the file task.path? This is the sweep that `permlab ask --deep` runs.
defaults:
  - override /task: file
quick_learners: true  # also fit the quick learners of `permlab ask`, and score them on the same test rows
twin: false  # true sorts each row before the model sees it, which makes the model blind to order
_already_blind_: {pe: none, mask: none, pool: mean}  # this model is blind already, so it needs no twin
hydra:
  sweeper:
    params:
      pe: none,learned,rope
      twin: false,true
      seed: 0,1,2
