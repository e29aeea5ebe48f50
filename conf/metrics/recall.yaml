recall:
  _target_: torchmetrics.classification.BinaryRecall  # of the positive class; see task.positive
