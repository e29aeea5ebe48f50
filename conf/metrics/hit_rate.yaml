hit_rate:
  _target_: permlab.training.HitRate
