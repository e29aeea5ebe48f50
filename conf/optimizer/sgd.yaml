_target_: torch.optim.SGD
momentum: 0.9
weight_decay: 0.0
_limits_:
  momentum: {number: [0, 0.999999]}
  weight_decay: {number: [0, 100]}
