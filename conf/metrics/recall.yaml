recall:
  _target_: torchmetrics.classification.BinaryRecall  # of the class that task.positive names
