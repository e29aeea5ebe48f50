_target_: torch.optim.AdamW
betas: [0.8, 0.98]
weight_decay: 0.0
fused: null  # null uses the fused kernel where the weights and the precision allow it
_limits_:
  betas: {number: [0, 0.999999], count: [2, 2]}
  weight_decay: {number: [0, 100]}
