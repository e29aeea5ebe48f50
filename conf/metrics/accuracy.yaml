accuracy:
  _target_: torchmetrics.classification.MulticlassAccuracy
  average: micro  # the share of all rows; torchmetrics' default is the mean over classes
