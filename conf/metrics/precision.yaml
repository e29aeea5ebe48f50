precision:
  _target_: torchmetrics.classification.BinaryPrecision  # of the positive class; see task.positive
