# @package _global_
# Can a Transformer without a PE learn positions from its mask? The probe reads them out of each layer.
defaults:
  - override /task: parity
task:
  length: 10
trainer:
  max_steps: 300
probe: true
hydra:
  sweeper:
    params:
      mask: none,causal,window
      model.layers: 1,2,4
      pool: mean,last
      seed: 0,1,2
