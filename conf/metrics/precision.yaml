precision:
  _target_: torchmetrics.classification.BinaryPrecision  # of the class that task.positive names
